package cli

import (
	"strings"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/admin/api"
)

func TestStateSelectsByTheJSONAndByTheTable(t *testing.T) {
	groups := map[string]api.Group{
		"refused": {State: "ok", LastRefusal: &api.Refusal{Recent: true}},
		"warned":  {State: "ok", LastRefusal: &api.Refusal{Recent: true, Warned: true}},
		"heavy":   {State: "exceeded", Heavy: true},
	}
	for shown, g := range groups {
		for _, state := range []string{"ok", "warning", "exceeded", "refused", "warned", "heavy"} {
			if got, want := inState(g, state), state == shown || state == g.State; got != want {
				t.Errorf("--state %s selects the %s group: %t", state, shown, got)
			}
		}
	}
}

func TestRangesThatWaitInNoOneGroupAreListedAsWaiting(t *testing.T) {
	list := listFlags{state: "waiting"}
	if rows := list.spanning(api.Load{Requests: 1}); rows != nil {
		t.Errorf("with no call waiting, got %+v", rows)
	}
	var text strings.Builder
	list.write(&text, list.spanning(api.Load{Queues: map[string]api.Queue{"memory": {Waiting: 58}}}), new(output))
	if !strings.Contains(text.String(), spanningRow) || !strings.Contains(text.String(), "58 for memory") {
		t.Errorf("got:\n%s", &text)
	}
}
