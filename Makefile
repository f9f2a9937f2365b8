# Every recipe that runs Go takes its flags from scripts/goenv.sh.
GO := . scripts/goenv.sh && go
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo -E)

.PHONY: build run test test-unit test-cluster test-links test-control test-robustness test-addons test-airgap test-faults test-guides test-soak test-tools test-vm fuzz release release-check lint bench notices size messages clean

build:
	@scripts/deps.sh build
	@scripts/payload.sh
	@scripts/build.sh

run: build
	@scripts/deps.sh run
	@scripts/demo.sh

test: test-unit test-cluster conformance-slice

test-unit: build
	@scripts/deps.sh test
	$(GO) test $$($(GO) list ./... | grep -v -e /tests/cluster -e /tests/vm)

test-cluster: build bin/workload
	@scripts/deps.sh test
	$(GO) test $(if $(AS_ROOT),-exec '$(AS_ROOT)') -count=1 -parallel 2 -timeout 40m $(TESTFLAGS) ./tests/cluster

# The slow suites, which test-cluster skips or runs briefly. SKERRY_SEED repeats a random run.
test-links: TESTS = Links
test-control: TESTS = Control
test-robustness: TESTS = Robustness
test-addons: TESTS = Addon
test-airgap: TESTS = Airgap
test-faults: TESTS = Faults
test-guides: TESTS = Guides
test-links test-control test-robustness test-addons test-airgap test-faults test-guides:
	$(if $(filter test-control,$@),@scripts/conda.sh seaweedfs weed seaweedfs && scripts/datastores.sh)
	$(if $(filter test-addons,$@),@scripts/conda.sh helm helm kubernetes-helm)
	SKERRY_SUITE=$(@:test-%=%) $(MAKE) test-cluster TESTFLAGS="-v -run '^Test$(TESTS)' -timeout 2h $(TESTFLAGS)"
	$(if $(filter test-faults,$@),export SKERRY_SUITE=faults && $(GO) test -count=1 -timeout 60m ./datastore)

# An hour of pod churn on a flapping link. SKERRY_SOAK=10m shortens it.
test-soak:
	mkdir -p .cache/soak
	SKERRY_SUITE=soak $(MAKE) test-cluster TESTFLAGS="-v -run '^TestSoak' -timeout 0 -artifacts -outputdir '$(CURDIR)/.cache/soak' $(TESTFLAGS)"

# Users' own tools. TESTFLAGS='-run TestTools/helm' picks one.
test-tools:
	@scripts/tools.sh
	SKERRY_SUITE=tools $(MAKE) test-cluster TESTFLAGS="-v -run '^TestTools' $(TESTFLAGS)"

# Others' suites, described in docs/conformance.md. FOCUS is a pattern for their tests' names.
.PHONY: conformance-gateway conformance-cri
conformance-gateway: TESTS = Gateway
conformance-cri: TESTS = CRI
conformance-gateway conformance-cri: build bin/workload
	@scripts/deps.sh test
	@scripts/suites.sh $(@:conformance-%=%)
	export SKERRY_SUITE=$@ SKERRY_FOCUS='$(FOCUS)' && $(GO) test $(if $(AS_ROOT),-exec '$(AS_ROOT)') -count=1 -v -timeout 60m -run '^Test$(TESTS)$$' ./tests/suites

# Upstream's e2e tests. docs/conformance.md explains FOCUS, PROCS and IMAGES.
.PHONY: conformance conformance-netpol conformance-slice
conformance: TESTS = Conformance
conformance-netpol: TESTS = NetworkPolicy
conformance-slice: TESTS = Slice
conformance conformance-netpol conformance-slice: build bin/workload
	@scripts/deps.sh test
	@SKERRY_IMAGES="$$IMAGES" scripts/conformance.sh $(if $(filter %-slice,$@),slice)
	export SKERRY_SUITE=$@ SKERRY_FOCUS="$$FOCUS" SKERRY_PROCS="$$PROCS" SKERRY_IMAGES="$$IMAGES" && \
	$(GO) test $(if $(AS_ROOT),-exec '$(AS_ROOT)') -v -count=1 -parallel 3 -timeout 0 -run '^Test$(TESTS)$$' ./tests/conformance

test-vm: build
	@scripts/vm.sh

fuzz:
	@scripts/fuzz.sh

.PHONY: bin/workload
bin/workload:
	$(GO) build -ldflags '-s -w' -o $@ ./tests/workload

release:
	@scripts/release.sh

release-check: release
	@scripts/release-check.sh

lint: build
	@scripts/lint.sh

bench: build bin/workload
	@scripts/deps.sh test
	@scripts/stock.sh
	@arch=$$(go env GOARCH) && scripts/payload.sh "$$arch" && scripts/build.sh "$$arch"
	$(GO) build -ldflags '-s -w' -o bin/bench ./tests/bench
	$(AS_ROOT) bin/bench $(if $(K3S),-k3s '$(K3S)') $(BENCHFLAGS)

.PHONY: bench-growth
bench-growth: bin/swarm
	$(MAKE) bench BENCHFLAGS="-phase growth $(BENCHFLAGS)"

.PHONY: bin/swarm
bin/swarm:
	$(GO) build -ldflags '-s -w' -o $@ ./agent/internal/swarm

notices:
	@scripts/notices.sh

size: build
	@scripts/size.sh

messages:
	$(GO) run ./scripts/messages

clean:
	rm -rf bin dist .cache embed/payload/files/*
