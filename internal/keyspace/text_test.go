package keyspace_test

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func TestShortenedNamesAreShortAndDistinct(t *testing.T) {
	if whole := strings.Repeat("x", keyspace.MaxShown); keyspace.Shorten(whole) != whole {
		t.Error("a name of MaxShown bytes was cut")
	}
	long := strings.Repeat("日", 100_000)
	seen := map[string]bool{}
	for _, middle := range []string{"a", "b", "%FF", ""} {
		short := keyspace.Shorten("tenant/" + long + middle + long + "/events")
		if len(short) > keyspace.MaxShown || !utf8.ValidString(short) || !strings.HasPrefix(short, "tenant/日") || !strings.HasSuffix(short, "日/events") {
			t.Errorf("cut to %q", short)
		}
		// The second is a tenant that takes the cut name for its own.
		for _, name := range []string{short, keyspace.Shorten(keyspace.Escape([]byte(short)))} {
			if seen[name] {
				t.Errorf("two names are shown as %q", name)
			}
			seen[name] = true
		}
	}
}
