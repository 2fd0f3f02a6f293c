package cli

import (
	"strings"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func TestTablesCutLongNames(t *testing.T) {
	long := strings.Repeat("x", 100_000)
	groups := newTable("GROUP", "STATE")
	groups.add(long+"a"+long, "ok")
	groups.add(long+"b"+long, "ok")
	var out strings.Builder
	groups.write(&out)
	if lines := strings.Split(out.String(), "\n"); out.Len() > 3*keyspace.MaxShown || lines[1] == lines[2] {
		t.Errorf("got %.2000s", out.String())
	}
}
