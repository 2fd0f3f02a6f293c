package gctune

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"testing"
	"time"
)

func currentPercent() int {
	sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
	metrics.Read(sample)
	return int(sample[0].Value.Uint64())
}

func collectUntil(t *testing.T, want int) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); currentPercent() != want; runtime.GC() {
		if time.Now().After(deadline) {
			t.Fatalf("GOGC is %d, want %d", currentPercent(), want)
		}
	}
}

// One test, because Start cannot be undone.
func TestThePercentageFollowsTheHeapUnlessGOGCIsSet(t *testing.T) {
	t.Setenv("GOGC", "77")
	debug.SetGCPercent(77)
	if Start(); currentPercent() != 77 {
		t.Fatalf("GOGC=77 became %d", currentPercent())
	}

	t.Setenv("GOGC", "")
	limit := debug.SetMemoryLimit(-1)
	Start()
	collectUntil(t, MaxPercent)
	ledger := make([]byte, 8*headroom)
	collectUntil(t, minPercent)
	runtime.KeepAlive(ledger)
	collectUntil(t, MaxPercent)
	if now := debug.SetMemoryLimit(-1); now != limit {
		t.Errorf("GOMEMLIMIT went from %d to %d", limit, now)
	}
}
