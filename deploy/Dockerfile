# From the top of the repository:
#   docker build -f deploy/Dockerfile --build-arg VERSION=v1.2.3 -t quotaproxy:local .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS
ARG TARGETARCH
ARG VERSION=dev
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath \
      -ldflags "-s -w -X github.com/quotaproxy/quotaproxy/internal/cli.version=$VERSION" \
      -o /out/quotaproxy ./cmd/quotaproxy
RUN mkdir /empty

FROM scratch
# The system's CAs verify etcd when etcd.tls.ca_file is not set.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
# For data_dir, and for the etcd that "demo" embeds.
COPY --from=build --chown=65532:65532 /empty /var/lib/quotaproxy
COPY --from=build --chown=65532:65532 /empty /tmp
COPY --from=build /src/LICENSE /LICENSE
COPY --from=build /out/quotaproxy /usr/local/bin/quotaproxy
ENV PATH=/usr/local/bin XDG_STATE_HOME=/var/lib
USER 65532:65532
EXPOSE 23790 23791
ENTRYPOINT ["/usr/local/bin/quotaproxy"]
CMD ["serve", "--config", "/etc/quotaproxy/quotaproxy.yaml"]
