.PHONY: generate

# Rewrites every .pb.go from the .proto beside it.
generate:
	protoc --plugin=protoc-gen-go=$$(go tool -n protoc-gen-go) --go_out=. --go_opt=paths=source_relative \
		$$(find . -name '*.proto' | cut -c3-)
