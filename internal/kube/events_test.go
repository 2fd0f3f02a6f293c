package kube

import (
	"fmt"
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func TestObjectsAreSpelledAsKubectlDoes(t *testing.T) {
	for key, want := range map[string]string{
		"configmaps/a/big":          "configmaps/big",
		"example.com/widgets/a/big": "widgets.example.com/big",
		"services/specs/a/web":      "services/web",
		"services/endpoints/a/web":  "endpoints/web",
		"ingress/a/web":             "ingresses/web",
		"controllers/a/old":         "replicationcontrollers/old",
		"roles/a/x\x1b[2J":          "roles/x%1B[2J",
	} {
		if got := kubectlName(objectAt([]string{"/other/", "/registry/"}, "/registry/"+key)); got != want {
			t.Errorf("%q is spelled %q, want %q", key, got, want)
		}
	}
}

func TestRefusalsAreToldFirstAndFewAtATime(t *testing.T) {
	sizes := map[string]int{"/registry/events/noisy/e": testLimit, "/registry/configmaps/roomy/c": 100}
	for n := range 2 * eventsPerRound {
		sizes[fmt.Sprintf("/registry/configmaps/near-%d/c", n)] = testLimit - 1
	}
	w := newEventWriter(Options{Enforcer: startEnforcer(t, sizes), Config: config.APIServer{Rule: "namespaces"}}, nil)
	w.survey()
	for _, key := range []string{
		"/registry/secrets/roomy/a", "/registry/secrets/roomy/b",
		"/registry/events/told/" + keyspace.OwnEventPrefix + "1", "/registry/minions/n", "/elsewhere/secrets/other/a",
	} {
		w.refused(&enforce.Refusal{Group: "all", Setting: "max_bytes", Key: key})
	}
	due := w.due(time.Now())
	if len(w.untold) != 2*eventsPerRound+1 || len(due) != eventsPerRound || due[0] != (subject{"roomy", "all", quotaExceeded}) {
		t.Errorf("of %d subjects, these are due: %v", len(w.untold), due)
	}

	for n := range 2 * maxUntold {
		w.refused(&enforce.Refusal{Group: "all", Key: fmt.Sprintf("/registry/secrets/invented-%d/a", n)})
	}
	if len(w.untold) != maxUntold {
		t.Errorf("%d subjects wait", len(w.untold))
	}
}
