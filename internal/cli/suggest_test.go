package cli

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func TestASuggestionThatReadsLabelsLoads(t *testing.T) {
	var file bytes.Buffer
	newSuggestion([]keyspace.Rule{{Name: "teams", Kubernetes: &keyspace.Kubernetes{Per: keyspace.PerLabel, Label: "team"}}}).write(&file)
	if _, err := config.Parse(file.Bytes()); err != nil {
		t.Errorf("%v in:\n%s", err, &file)
	}
}

func TestTheTimeWatchedIsNotOverstated(t *testing.T) {
	usage := api.Usage{WatchedSeconds: 170, UnwatchedSeconds: 15, GrowthSeconds: 60, YoungerRules: map[string]int64{"added": 5, "edited": 100}}
	if got := watchedFor(usage); !strings.Contains(got, "watched for 2m. ") || !strings.HasSuffix(got, ": added (5s ago), edited (100s ago).") {
		t.Errorf("the suggestion says %q", got)
	}
	var footer bytes.Buffer
	if writePeriod(&footer, usage, time.Minute); !strings.Contains(footer.String(), ": added (5s ago).\n") {
		t.Errorf("the footer says %q", &footer)
	}
	usage.UnwatchedSeconds = 70
	if got := watchedFor(usage); !strings.Contains(got, "watched for 100s of the last 2m. ") {
		t.Errorf("after a long gap the suggestion says %q", got)
	}
}
