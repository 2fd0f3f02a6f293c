package enforce

import (
	"strings"
	"testing"
	"testing/synctest"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func TestAWarningHasTheFiguresOfOneMoment(t *testing.T) {
	core, logs := observer.New(zap.InfoLevel)
	o := kubernetes(t, keyspace.Settings{MaxBytes: new(int64(1 << 20))})
	o.Log = zap.New(core)
	inWorld(t, o, func(w *world) {
		w.passes(sized("/registry/secrets/a/s", 500<<10), sized("/registry/configmaps/a/1", 381<<10))
		w.passes(del("/registry/secrets/a/s"), sized("/registry/configmaps/a/2", 700<<10))
		synctest.Wait()
		got, _ := logs.FilterFieldKey("refusal").All()[0].ContextMap()["refusal"].(string)
		if !strings.Contains(got, "it uses 881KiB of its limit of 1MiB, and this write needs 200KiB more; the largest resource type is secrets (500KiB)") {
			w.Fatalf("refusal = %q", got)
		}
	})
}
