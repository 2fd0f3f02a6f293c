package admin

import (
	"net/http"
	"net/url"
	"slices"
	"testing"
)

func TestFindNamesTheGroupsUnderAPrefix(t *testing.T) {
	f := start(t, sampleRules, Options{})
	f.put(map[string]int{"/t/acme/a": 50, "/t/acme/b": 50, "/t/ace/a": 50, "/t/b%/a": 50, "/registry/pods/a/p": 50, "/registry/minions/n": 50})
	for prefix, want := range map[string][]string{
		"/t/ac":       {"tenants/ace", "tenants/acme"},
		"/t/acme/a":   {"tenants/acme"},
		"/t/b%":       {"tenants/b%25"},
		"/t/keyless/": {"tenants/keyless"},
		"/registry/":  {"(ungrouped)/minions", "namespaces/a"},
		"/nothing":    {},
	} {
		if got, failed := f.find(t.Context(), url.Values{"prefix": {prefix}}); failed != nil || !slices.Equal(got.Groups, want) {
			t.Errorf("%s: got %q, %+v; want %q", prefix, got.Groups, failed, want)
		}
	}
	if _, failed := f.find(t.Context(), nil); failed == nil || failed.status != http.StatusBadRequest {
		t.Errorf("no prefix got %+v", failed)
	}
}
