# Each target installs what it lacks, and says so.
.PHONY: build run test interop lint soak planted package generate

# Where `make run` mounts, and more flags for `steadfs up`.
MOUNT ?= $(HOME)/steadfs
UPFLAGS ?=
TESTFLAGS ?=
# How long each chaos run of `make soak` lasts, and their seeds.
SOAK_DURATION ?= 5m
SOAK_SEEDS ?= 1 2 3 4 5 6

LINT_VERSION := 2.12.2
TEST_TOOLS := fuse3 zookeeper e2fsprogs openssh-server iproute2 nftables git sqlite3 acl attr chromium

build:
	CGO_ENABLED=0 go build -o bin/steadfs ./cmd/steadfs

run: build
	@scripts/need fuse3
	@mkdir -p "$(MOUNT)" 2>/dev/null || true # a stale mount upsets mkdir; up clears it
	bin/steadfs up "$(MOUNT)" $(UPFLAGS)

# These take minutes under the race detector, which sees the same code in other tests.
HEAVY := TestGoFusePosixSuite/OpenSymlinkRace|TestGoFusePosixSuite/ReadDirBasic|TestStorm|TestRandomChangesOfNames|TestFragmentsAreJoined|TestPermissionsMatchTheKernels|TestADirectoryKeepsItsHistory
HEAVY := $(HEAVY)|TestAFollowerNever|TestSeekingToTheEnd|TestASecondMountFindsAWAL|TestAppendsOfEveryKind|TestAnAppendJustAfter|TestReaddirGivesEachEntryOnce
HEAVY := $(HEAVY)|TestNoCallReachesAnotherVolume|TestThreeMountsMatch|TestEverySnapshotMatchesItsCopy|TestLongDirectoryIsListedOnce|TestLargeChangesGo
HEAVY := $(HEAVY)|TestAMountSeesWhatWasWrittenAfter
HEAVY_PACKAGES := ./fuse ./harness/internal/sim ./metadata/internal/state ./client/compactor ./client ./journal ./metadata/internal/active

# The harness goes last and alone: its clusters' timers need the processors. Lint runs vet.
test:
	@scripts/need gcc libc6-dev
	@go build -race -tags pebblegozstd ./... & scripts/need $(TEST_TOOLS) && wait $$!
	go test -vet=off -race -tags pebblegozstd $(TESTFLAGS) -skip '$(HEAVY)' $$(go list ./... | grep -v '/harness$$')
	CGO_ENABLED=0 go test -vet=off $(TESTFLAGS) -run '$(HEAVY)' $(HEAVY_PACKAGES)
	CGO_ENABLED=0 go test -vet=off $(TESTFLAGS) ./harness

# Drives the gateway with Hadoop's client and fsspec, and installs the Helm chart into a kube-apiserver.
# SIDECARS=1 also builds Kubernetes' own provisioner and its kin, and runs them against the driver.
interop: build
	scripts/interop
	scripts/interop-kubernetes

lint: export PATH := $(CURDIR)/bin:$(PATH)
# Cached findings name files by their full path, so another checkout's would be wrong here.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/lint-cache
lint:
	@command -v golangci-lint >/dev/null || { \
		echo "Installing golangci-lint $(LINT_VERSION) into bin/"; \
		GOBIN="$(CURDIR)/bin" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION); }
	env CGO_ENABLED=0 golangci-lint run ./...

soak: build planted package
	@scripts/need $(TEST_TOOLS) rsync fio systemd man-db curl
	bin/steadfs harness run rolling-upgrade # --all would pass over it in a shallow clone
	bin/steadfs harness run --all
	bin/steadfs harness run --all --election zookeeper
	for seed in $(SOAK_SEEDS); do bin/steadfs harness chaos --seed $$seed --duration $(SOAK_DURATION) || exit; done
	bin/steadfs harness run thousand-failovers --election zookeeper
	bin/steadfs harness run hundred-power-cuts
	go run ./harness/replay -seeds 10 -twice
	go run ./harness/replay -seed 11 -seeds 190
	go run ./harness/replay -storm -seeds 320 -duration 60s

# Shows each planted bug caught, and by which checker.
planted:
	go run ./harness/planted

# Writes static binaries and Debian packages to dist/.
package:
	scripts/package

# Every commit passes through these files' messages, so they get generated codecs too: see internal/base/codec.
CODECS := internal/cluster/wire/namenode internal/cluster/wire/storage internal/cluster/wire/volumes journal/internal/protocol/journal \
	metadata/internal/state/values metadata/internal/state/volumes metadata/internal/store/record

# Rewrites every .pb.go from the .proto beside it. The codecs have a variable that would hide the package wire.
generate:
	@scripts/need protobuf-compiler
	protoc --plugin=protoc-gen-go=$$(go tool -n protoc-gen-go) --go_out=. --go_opt=paths=source_relative \
		$$(find . -name '*.proto' | cut -c3-)
	protoc --plugin=protoc-gen-go-vtproto=$$(go tool -n protoc-gen-go-vtproto) --go-vtproto_out=. \
		--go-vtproto_opt=paths=source_relative,features=marshal+unmarshal+size+clone $(CODECS:=.proto)
	sed -i -E 's/^\twire "/\twirepb "/; s/\bwire\.([A-Z])/wirepb.\1/g' $(CODECS:=_vtproto.pb.go)
