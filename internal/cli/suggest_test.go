package cli

import (
	"bytes"
	"testing"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func TestASuggestionThatReadsLabelsLoads(t *testing.T) {
	var file bytes.Buffer
	newSuggestion([]keyspace.Rule{{Name: "teams", Kubernetes: &keyspace.Kubernetes{Per: keyspace.PerLabel, Label: "team"}}}).write(&file, true)
	if _, err := config.Parse(file.Bytes()); err != nil {
		t.Errorf("%v in:\n%s", err, &file)
	}
}
