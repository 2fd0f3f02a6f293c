package cli

import (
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
