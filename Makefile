PREFIX  ?= /usr/local
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)

# The race detector needs a C compiler.
RACE ?= $(shell [ "$$(go env CGO_ENABLED)" = 1 ] && command -v "$$(go env CC)" >/dev/null && echo -race)

E2E      ?= ./test/... ./internal/proxy/upstream
DURATION ?= 5m
SEED     ?= 1

.PHONY: build demo install dist test lint e2e node-test soak bench clean

# Only a static program can be its own image. The checks compile the same way,
# so that they share one build cache.
build lint e2e soak bench: export CGO_ENABLED = 0

build:
	go build -ldflags '-s -w -X github.com/quotaproxy/quotaproxy/internal/cli.version=$(VERSION)' -o bin/quotaproxy ./cmd/quotaproxy

demo: build
	bin/quotaproxy demo

install: build
	install -d '$(DESTDIR)$(PREFIX)/bin'
	install -m 0755 bin/quotaproxy '$(DESTDIR)$(PREFIX)/bin/quotaproxy'

dist:
	scripts/dist '$(VERSION)'

test:
	go test $(RACE) ./...

# The linter caches findings with their paths. A cache shared between checkouts
# replays them for another checkout's files, whose nolint lines may be gone.
lint:
	go vet -tags e2e ./...
	lint=$$(scripts/tool golangci-lint) && GOLANGCI_LINT_CACHE='$(CURDIR)/.tools/lint-cache' "$$lint" run

e2e:
	assets=$${KUBEBUILDER_ASSETS:-$$(scripts/tool -d kube-apiserver)} && helm=$$(scripts/tool -d helm) && \
	KUBEBUILDER_ASSETS="$$assets" PATH="$$PATH:$$helm" go test -tags e2e -count 1 -p 2 -timeout 20m $(E2E)
ifeq ($(origin E2E),file)
	scripts/etcd-versions
endif

node-test: build
	test/node/run

soak:
	go test -tags e2e -count 1 -timeout 0 -v ./test/soak -soak.duration=$(DURATION) -soak.seed=$(SEED)

bench: build
	test/etcd/build.sh 3.7 .tools/etcd/3.7
	apiserver=$$(scripts/tool kube-apiserver) && go run ./bench -kube-apiserver "$$apiserver" $(ARGS)

clean:
	rm -rf bin dist .tools
