package database

import (
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/proxy/upstream"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func dial(t testing.TB, client upstream.Client) *upstream.Cluster {
	t.Helper()
	cluster, err := upstream.Dial(client, nil)
	must(t, err)
	t.Cleanup(func() { _ = cluster.Close() })
	return cluster
}

func at(endpoints ...string) upstream.Client { return upstream.Client{Endpoints: endpoints} }
