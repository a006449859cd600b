# PENSTOCK_CACHE names the folder for all that is installed. It is .cache by default.
# KAFKA_VERSION selects another release for the brokers, such as 3.9.1.
GOLANGCI_LINT_VERSION := v2.15.0
# Scenarios mostly wait for timers, so several can share a core.
PARALLEL ?= 8
# How long `make fuzz` gives each fuzz test.
FUZZ_TIME ?= 30s
# More flags for go test or for the benchmark, such as FLAGS=-race or FLAGS='-run Lease -v'.
FLAGS ?=
# What `make dist` stamps in, and builds for.
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64

# Kafka 3 has no share groups, no check for a misrouted client, and no finished KIP-848 protocol, which the races mix in.
# The last name is a test of Kafka 4's own group coordinator, with no proxy in it.
KAFKA_4_ONLY := KIP848|TestAWrongGuess|TestStreamsProtocol|TestShare(Group|Fetch)|TestExclusiveGroupAdmitsOneOfARace|TestKafkaRebalancesWhenAnID
TOO_NEW := $(if $(filter 3.%,$(KAFKA_VERSION)),-skip '$(KAFKA_4_ONLY)')

.DEFAULT_GOAL := help
.PHONY: help build build-xslt dist run test test-xslt test-sqlite test-console test-console-kafka test-kafka test-kafka-long test-franz-go test-deploy test-release soak soak-leases kafka lint lint-go lint-programs fuzz bench bench-tables bench-queues bench-rules bench-filters bench-scale bench-login bench-producer

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-19s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/penstock
	CGO_ENABLED=0 go build -trimpath -o bin/penstock ./cmd/penstock

build-xslt: ## Build bin/penstock with XSLT, which needs cgo and libxslt
	CGO_ENABLED=1 go build -tags xslt -o bin/penstock ./cmd/penstock

dist: ## Build an archive for each of PLATFORMS and an OCI image in dist/, with checksums; VERSION=v1.2.3 names them
	deploy/dist.sh '$(VERSION)' $(PLATFORMS)

run: build ## Start a proxy in front of an embedded cluster
	bin/penstock dev

test: ## Run the tests that need only Go
	go test -parallel $(PARALLEL) $(FLAGS) ./...

test-xslt: ## Test the rules in a build with XSLT
	CGO_ENABLED=1 go test -tags xslt $(FLAGS) ./policy/rules/... ./internal/ruleset/...

test-sqlite: ## Compare random expressions with SQLite, which needs sqlite3
	go test -tags sqlite -run SQLite $(FLAGS) ./internal/expr

test-console: ## Test the console in headless Chromium; SCREENSHOTS=/some/folder saves each page
	go test -tags browser -count 1 -parallel 3 -run '^TestConsole' $(FLAGS) ./e2e

test-kafka: ## Run the end-to-end tests on Apache Kafka, with seven clients
	go test -tags kafka -count 1 -timeout 60m -parallel $(PARALLEL) $(TOO_NEW) $(FLAGS) ./e2e

test-kafka-long: ## Run those, and the breadth and slow scenarios that CI has no time for
	go test -tags kafka,long -count 1 -timeout 120m -parallel $(PARALLEL) $(TOO_NEW) $(FLAGS) ./e2e

test-franz-go: ## Run all of franz-go's own tests directly and through the proxy, and compare
	FRANZ_GO_TESTS=. go test -tags kafka,long -count 1 -timeout 45m -v -run FranzGosOwnTests $(FLAGS) ./e2e

test-console-kafka: ## Sign in to the console with Kafka credentials, on Apache Kafka
	go test -tags browser,kafka -count 1 -run '^TestConsole(TakesKafka|GoesStraight)' $(FLAGS) ./e2e

test-deploy: ## Run the image, the Helm chart's configs, the alerts and the dashboard; needs Linux, micromamba, skopeo and umoci
	go test -tags deploy -count 1 -parallel $(PARALLEL) -run '^TestDeploy' $(FLAGS) ./e2e

test-release: ## Run the archive, the image and go install in an empty root, and the README's quick start; needs Linux, kcat, skopeo and umoci
	go test -tags release -count 1 -timeout 30m -run Release $(FLAGS) ./e2e

soak: ## Use every feature under faults for SOAK_TIME (30m), and audit the log; SEED=N repeats a schedule
	go test -tags kafka,long,soak -count 1 -timeout 0 -v -run SoakEveryFeature $(FLAGS) ./e2e

soak-leases: ## Hand leases over hundreds of times under faults, and audit the log
	go test -tags kafka,long,soak -count 1 -timeout 30m -v -run SoakLeases $(FLAGS) ./e2e

kafka: ## Keep a test cluster running, for quicker runs of test-kafka
	go run ./e2e/cmd/kafka

lint: lint-go lint-programs ## Run every linter and type checker

lint-go:
	go vet ./...
	go vet -tags browser,deploy,kafka,long,release,soak,sqlite ./e2e/... ./internal/expr
	cd examples/feature && go vet .
	go vet -tags xslt ./policy/rules/... ./internal/ruleset/...
	dir=$$(e2e/programs/install.sh golangci-lint $(GOLANGCI_LINT_VERSION)) && "$$dir/golangci-lint" run && \
		"$$dir/golangci-lint" run --build-tags xslt ./policy/rules/... ./internal/ruleset/... && \
		cd examples/feature && "$$dir/golangci-lint" run

lint-programs:
	e2e/programs/lint.sh

fuzz: ## Run each fuzz test for FUZZ_TIME
	@set -e; for package in $$(go list ./...); do \
		for name in $$(go test -list '^Fuzz' $$package | grep '^Fuzz'); do \
			echo "$$package $$name"; \
			go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZ_TIME) $$package; \
		done; \
	done

bench: ## Compare Penstock with HAProxy and with no proxy
	go run ./bench/compare $(FLAGS)

bench-tables: ## Measure tables on Apache Kafka, beside direct reads, Kafka Streams, Redis and PostgreSQL
	go run ./bench/tables $(FLAGS)

bench-queues: ## Measure queues and failover on Apache Kafka, beside share groups and plain groups
	go run ./bench/queues $(FLAGS)

bench-rules: ## Measure a route beside Kafka Streams, and inline validation beside a bare loop
	go run ./bench/rules $(FLAGS)

bench-filters: ## Measure filtered reads on Apache Kafka, beside a consumer that filters and a bare loop
	go run ./bench/filters $(FLAGS)

bench-scale: ## Measure one proxy with many jobs, with large backlogs, and beside light traffic
	go run ./bench/scale $(FLAGS)

bench-login: ## Measure forwarding under each upstream.login.mode beside pass, and 1,000 logins at once
	go run ./bench/login $(FLAGS)

bench-producer: ## Run Java's ProducerPerformance directly, and through HAProxy, Kroxylicious and Penstock
	go run ./bench/producer $(FLAGS)
