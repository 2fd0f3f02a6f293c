package upstream

import (
	"strings"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

func TestDirectKeepsToTLS(t *testing.T) {
	c, err := Dial(Client{Endpoints: []string{"https://" + etcdtest.FreeAddr(t)}, Username: "user", Password: "secret"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	if _, err := c.Direct("http://" + etcdtest.FreeAddr(t)); err == nil || !strings.Contains(err.Error(), "has no TLS") {
		t.Errorf("a member with no TLS: %v", err)
	}
}
