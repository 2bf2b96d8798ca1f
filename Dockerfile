# The image of the Kubernetes driver: the one static binary, and its licences.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -ldflags='-s -w' -o /out/steadfs ./cmd/steadfs \
    && GOARCH=$TARGETARCH scripts/copyright >/out/copyright

FROM scratch
COPY --from=build /out/steadfs /usr/bin/steadfs
COPY --from=build /out/copyright /usr/share/doc/steadfs/copyright
COPY --from=build /usr/share/common-licenses/Apache-2.0 /usr/share/common-licenses/Apache-2.0
ENTRYPOINT ["/usr/bin/steadfs"]
