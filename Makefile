.DEFAULT_GOAL := help
.PHONY: help build dist test test-long test-matrix soak lint demo bench

# Nothing here may look for cloud credentials beyond this machine.
export AWS_EC2_METADATA_DISABLED := true

help: ## Print this list
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/rowtide
	go build -o bin/rowtide ./cmd/rowtide

# Go's test cache cannot see a change of server or of the binary that tests build, hence -count=1.
# One end-to-end package fills two cores, so they take turns.
TEST = go test -count=1 -parallel 6 -timeout $(or $(TIMEOUT),10m)
test: ## Run the tests against real servers, which are installed if missing
	$(TEST) $$(go list ./... | grep -v /e2e/)
	$(TEST) -p 1 ./internal/e2e/...

test-long: ## Run the tests at full size, with the slow ones
	ROWTIDE_LONG=1 $(MAKE) test TIMEOUT=2h

test-matrix: ## Run the tests on the oldest and the newest supported servers
	ROWTIDE_POSTGRES_VERSION=14 ROWTIDE_MONGODB_VERSION=7.0 $(MAKE) test
	ROWTIDE_POSTGRES_VERSION=18 ROWTIDE_MONGODB_VERSION=8.3 $(MAKE) test

FAULTS ?= 300
SEED ?= $(shell date +%s)

soak: ## Run the fault campaign; FAULTS sets its length, and SEED repeats one
	go test -count=1 -timeout 0 -parallel 4 -v -run '^TestCampaign$$' ./internal/e2e/faults -faults $(FAULTS) -seed $(SEED)

lint: ## Check formatting, then run golangci-lint and go vet
	@files=$$(gofmt -l .) && test -z "$$files" || { echo "Run gofmt -w on:" $$files; exit 1; }
	dir=$$(go run ./internal/testserver/install golangci-lint) && "$$dir/golangci-lint" run ./...
	go vet ./...

demo: ## Mirror three throw-away databases under pgbench, one for each mode
	go run ./internal/demo

dist: ## Build static binaries for Linux, macOS and Windows into dist/, with checksums
	deploy/dist.sh $(PLATFORMS)

bench: ## Run the benchmarks; pass flags in ARGS
	go run ./bench $(ARGS)
