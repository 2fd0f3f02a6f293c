package api

import (
	"encoding/json"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func TestRulesSurviveJSON(t *testing.T) {
	original, err := keyspace.Compile([]keyspace.Rule{
		{Name: "binary", Prefixes: []string{"/\xff%41+ /"}, Except: []string{"/\xff%41+ /\x00"}, Ranges: []keyspace.Range{{Start: "z", End: "\x00"}}},
		{Name: "namespaces", Kubernetes: &keyspace.Kubernetes{Prefixes: []string{"/{c}"}, SharedEvents: true, ExceptResources: []string{"leases"}}},
		{Name: "kinds", Kubernetes: &keyspace.Kubernetes{Per: keyspace.PerResource, Resources: []string{"example.com/widgets"}}},
		{Name: "cap", Kubernetes: &keyspace.Kubernetes{Per: keyspace.PerCluster, Scope: keyspace.ScopeNamespaced,
			Namespaces: []string{"ci-*"}, ExceptNamespaces: []string{"ci-main"}}},
	})
	if err != nil {
		t.Fatal(err)
	}
	data, err := json.Marshal(NewRules(keyspace.Policy{Rules: original}))
	if err != nil {
		t.Fatal(err)
	}
	var sent Rules
	if err := json.Unmarshal(data, &sent); err != nil {
		t.Fatal(err)
	}
	if got, err := sent.Grouping(); err != nil || !got.SameGroups(original) {
		t.Errorf("%s makes other groups: %v", data, err)
	}
}

func TestClientOverAUnixSocket(t *testing.T) {
	dir, err := os.MkdirTemp("", "api") // t.TempDir can be too long for a socket
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	socket, err := net.Listen("unix", filepath.Join(dir, "s"))
	if err != nil {
		t.Fatal(err)
	}
	server := &httptest.Server{Listener: socket, Config: &http.Server{Handler: http.NotFoundHandler()}}
	server.Start()
	defer server.Close()
	client, err := NewClient("unix://"+socket.Addr().String(), nil)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := client.Rules(t.Context()); err == nil || !strings.Contains(err.Error(), "HTTP 404: is it quotaproxy's admin listener") {
		t.Errorf("another kind of server gave %v", err)
	}
}
