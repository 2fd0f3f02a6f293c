PREFIX  ?= /usr/local
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
LDFLAGS := -s -w -X github.com/quotaproxy/quotaproxy/internal/cli.version=$(VERSION)
BUILD   := go build -ldflags '$(LDFLAGS)'

# The race detector needs a C compiler.
RACE ?= $(shell [ "$$(go env CGO_ENABLED)" = 1 ] && command -v "$$(go env CC)" >/dev/null && echo -race)

.PHONY: build demo test lint e2e clean

build:
	$(BUILD) -o bin/quotaproxy ./cmd/quotaproxy

demo: build
	bin/quotaproxy demo

test:
	go test $(RACE) ./...

lint:
	go vet -tags e2e ./...
	"$$(scripts/tool golangci-lint)" run

e2e:
	assets="$${KUBEBUILDER_ASSETS:-$$(scripts/tool -d kube-apiserver)}" && \
	KUBEBUILDER_ASSETS="$$assets" go test -tags e2e -count 1 -p 1 -timeout 20m ./test/kube/... ./test/page/...

clean:
	rm -rf bin dist .tools
