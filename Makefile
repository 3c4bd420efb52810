# scripts/need installs what a target lacks, and links some tools into bin/.
export PATH := $(CURDIR)/bin:$(PATH):/usr/sbin

GOTEST := go test -count=1 -timeout=25m -parallel=4

# The source:target versions that test-matrix runs the cases on.
MATRIX ?= 13:13 13:18 14:17 15:15 16:18 17:14 18:13
# A pattern for the modes that each case runs in there, and in containers.
MODES ?= .
# The tests that test-containers runs. Use CONTAINER_TESTS=. for all.
CONTAINER_TESTS ?= ^TestCases$$/^core$$/./$(MODES)
FAULTS ?= 1000

.PHONY: build demo test test-matrix test-containers chaos bench lint dist clean

build:
	go build -trimpath -o bin/pgratchet ./cmd/pgratchet

demo: build
	@scripts/need postgres
	bin/pgratchet demo

test:
	@scripts/need 13 14 15 16 17 18 pgvector postgis pgbouncer chromium promtool
	$(GOTEST) ./...

test-matrix:
	@scripts/need $(sort $(subst :, ,$(MATRIX)))
	@set -e; for pair in $(MATRIX); do \
		echo "PostgreSQL $${pair%:*} to $${pair#*:}"; \
		PGRATCHET_TEST_SOURCE=$${pair%:*} PGRATCHET_TEST_TARGET=$${pair#*:} $(GOTEST) -run '^TestCases$$/././$(MODES)' ./integration; \
	done

# Needs a Docker engine; see scripts/private-docker for a machine with none.
test-containers:
	@scripts/need 18
	PGRATCHET_TEST_BACKEND=containers $(GOTEST) -run '$(CONTAINER_TESTS)' ./integration

chaos:
	@scripts/need 18
	PGRATCHET_TEST_FAULTS=$(FAULTS) $(GOTEST) -timeout=6h -v -run '^TestChaos$$' ./integration

# For example: make bench BENCH='-workloads oltp,inserts -rounds 1'
bench: build
	@scripts/need 18
	go run ./cmd/bench -binary bin/pgratchet $(BENCH)

lint:
	@scripts/need golangci-lint
	go vet ./...
	golangci-lint run

dist:
	scripts/dist

clean:
	rm -rf bin dist
