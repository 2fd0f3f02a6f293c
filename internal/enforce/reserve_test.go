package enforce

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const (
	nsLimit   = 100_000
	nsReserve = 3000
)

func kubernetes(t testing.TB, s keyspace.Settings) Options {
	if s.Reserve == nil {
		s.Reserve = new(int64(nsReserve))
	}
	return Options{Rules: compile(t, keyspace.Rule{Name: "ns", Kubernetes: &keyspace.Kubernetes{Prefixes: []string{"/registry"}}, Settings: s})}
}

// The starts of three sorts of value.
const (
	plain       = `{"metadata":{},"pad":"`
	terminating = `{"metadata":{"deletionTimestamp":"2026-01-01T00:00:00Z"},"pad":"`
	encrypted   = `k8s:enc:aescbc:v1:key:`
)

func object(resource, name, start string, size int) Op {
	key := "/registry/" + resource + "/a/" + name
	return Op{Kind: Put, Key: []byte(key), Value: []byte(start + strings.Repeat("x", size-len(key)-len(start)-2) + `"}`)}
}

// fill writes directly until the namespace holds size bytes.
func (w *world) fill(size int64) {
	have := w.entry("/registry/secrets/a/filler").Size
	w.commit(object("secrets", "filler", plain, int(size-w.group("ns/a").Bytes+have)))
}

func TestReserveOpensInThirds(t *testing.T) {
	for _, c := range []struct {
		resource, before, after string // before is "" for a create
		thirds                  int64
	}{
		{"configmaps", "", plain, 0},
		{"deployments", "", plain, 0},
		{"example.com/pods", "", plain, 0},
		{"configmaps", plain, plain, 1},
		{"pods", "", plain, 2},
		{"services/endpoints", "", plain, 2},
		{"resourcequotas", "", plain, 2},
		{"resourceclaims", "", plain, 2},
		{"podcertificaterequests", "", plain, 2},
		{"deployments", plain, plain, 2},
		{"configmaps", encrypted, encrypted, 2},
		{"configmaps", terminating, terminating, 3},
		{"pods", plain, plain, 3},
		{"pods", encrypted, encrypted, 3},
		{"jobs", plain, plain, 3},
		{"leases", plain, plain, 3},
	} {
		for _, floor := range []int64{nsLimit, 4 * nsLimit} {
			t.Run(fmt.Sprintf("%s from %.14q at %d", c.resource, c.before, floor), func(t *testing.T) {
				inWorld(t, kubernetes(t, hard(floor)), func(w *world) {
					size := 120
					if c.before != "" {
						w.commit(object(c.resource, "x", c.before, 200))
						size += 200
					}
					w.fill(floor)
					w.e.SetRules(kubernetes(t, hard(nsLimit)).Rules, nil, false)
					ceiling := floor + c.thirds*nsReserve/3
					if c.thirds == 0 {
						w.refused(object(c.resource, "x", c.after, size))
						return
					}
					w.fill(ceiling - 120)
					w.refused(object(c.resource, "x", c.after, size+1))
					w.passes(object(c.resource, "x", c.after, size))
					if used := w.group("ns/a").ReserveUsed; used != ceiling-floor {
						w.Fatalf("reserve in use = %d, want %d", used, ceiling-floor)
					}
				})
			})
		}
	}
}

func TestMarkingForDeletionAlwaysPassesAndRaisesNoFloor(t *testing.T) {
	for _, reserve := range []int64{0, nsReserve} {
		s := hard(nsLimit)
		s.Reserve = &reserve
		inWorld(t, kubernetes(t, s), func(w *world) {
			w.commit(object("configmaps", "x", plain, 200), object("configmaps", "y", plain, 200), object("pods", "p", plain, 200))
			w.fill(nsLimit + reserve)
			w.refused(object("configmaps", "x", terminating, 329))
			w.passes(object("configmaps", "x", terminating, 328))
			w.commit(object("configmaps", "y", terminating, 328)) // through another replica
			w.refused(object("configmaps", "x", terminating, 329))
			text := w.refusal(object("pods", "p", plain, 201)).Error()
			if brief := w.refusal(object("pods", "p", plain, 201)).WithoutLargest(); strings.Contains(brief, "secrets") || !strings.Contains(brief, "to make room") {
				w.Fatalf("without the largest type: %q", brief)
			}
			if !strings.Contains(text, "the largest resource type is secrets") {
				w.Fatalf("refusal = %q", text)
			}
		})
	}
}

func TestReserveTakesOnlySmallSteps(t *testing.T) {
	s := hard(nsLimit)
	s.Reserve = new(int64(1 << 20))
	inWorld(t, kubernetes(t, s), func(w *world) {
		w.fill(nsLimit)
		w.refused(object("pods", "p", plain, keyspace.MaxReserveCreate+1))
		w.passes(object("pods", "p", plain, keyspace.MaxReserveCreate))
		w.refused(object("pods", "p", plain, keyspace.MaxReserveCreate+keyspace.MaxReserveGrowth+1))
		w.passes(object("pods", "p", plain, keyspace.MaxReserveCreate+keyspace.MaxReserveGrowth))
	})
}

func TestReserveOfKeys(t *testing.T) {
	inWorld(t, kubernetes(t, keyspace.Settings{Mode: new(keyspace.Hard), MaxKeys: new(int64(20))}), func(w *world) {
		for i := range 20 {
			w.passes(object("configmaps", fmt.Sprint(i), plain, 100))
		}
		w.refused(object("configmaps", "x", plain, 100))
		w.passes(object("pods", "1", plain, 100))
		w.passes(object("pods", "2", plain, 100))
		w.refused(object("pods", "3", plain, 100))
	})
}

// spendReserve grows a pod until it is refused, and returns how far it got.
func (w *world) spendReserve() (grown int) {
	for range 100 {
		size := max(200, int(w.entry("/registry/pods/a/p").Size)+100)
		before := w.group("ns/a").Bytes
		if w.write(object("pods", "p", plain, size)) != nil {
			break
		}
		grown += int(w.group("ns/a").Bytes - before)
	}
	return grown
}

func TestWhenAFloorIsTaken(t *testing.T) {
	o := kubernetes(t, hard(nsLimit))
	inWorld(t, kubernetes(t, keyspace.Settings{MaxBytes: new(int64(nsLimit))}), func(w *world) {
		expect := func(when string, want int) {
			t.Helper()
			if got := w.spendReserve(); got != want {
				w.Fatalf("%s: %d bytes of reserve, want %d", when, got, want)
			}
		}
		w.fill(nsLimit + nsReserve - 1)
		w.e.SetRules(o.Rules, nil, false)
		expect("after warn turned hard", nsReserve)

		w.e.SetRules(kubernetes(t, hard(nsLimit+1)).Rules, nil, false)
		expect("after a small raise", 0)
		w.rescan()
		expect("after a rescan", 0)
		o = kubernetes(t, hard(nsLimit+1))
		state, _ := w.e.State()
		w.start(o, &state)
		expect("after a restart with a checkpoint", 0)
		state, _ = w.e.State()
		state.Index = nil
		w.start(o, &state)
		expect("after a restart with only the floors", 0)
		w.start(o, nil)
		expect("after a restart with no checkpoint", nsReserve)

		w.fill(3 * nsLimit)
		expect("after direct writes past the reserve", nsReserve)
		w.fill(nsLimit + 1)
		state, _ = w.e.State()
		expect("after falling to the limit", nsReserve)
		w.start(o, &state)
		expect("after a restart from a checkpoint taken before it was full", 0)
	})
}

func TestAFloorOutlastsASlowLoadOfTheStoredRules(t *testing.T) {
	o := kubernetes(t, hard(nsLimit))
	inWorld(t, o, func(w *world) {
		w.fill(nsLimit)
		w.spendReserve()
		state, _ := w.e.State()
		w.e = New(Options{Rules: compile(t)})
		w.e.Restore(state)
		go w.e.Run(w.Context(), w)
		time.Sleep(time.Minute)
		w.e.SetRules(o.Rules, nil, false)
		w.e.Following()
		if err := w.e.CatchUp(w.Context()); err != nil {
			w.Fatal(err)
		}
		if got := w.spendReserve(); got != 0 {
			w.Fatalf("the restart gave %d bytes of reserve", got)
		}
	})
}

func TestTurningHardTakesAFloorThoughNothingWasWrittenInWarnMode(t *testing.T) {
	o := kubernetes(t, hard(nsLimit))
	inWorld(t, o, func(w *world) {
		w.fill(nsLimit)
		w.spendReserve()
		w.e.SetRules(o.Rules, nil, true)
		w.e.SetRules(o.Rules, nil, false)
		if got := w.spendReserve(); got != nsReserve {
			w.Fatalf("%d bytes of reserve, want %d", got, nsReserve)
		}
	})
}

func TestEditingAResourceQuotaGainsNoEndlessReserve(t *testing.T) {
	inWorld(t, kubernetes(t, hard(nsLimit)), func(w *world) {
		w.fill(nsLimit)
		for i := range int64(40) {
			w.e.SetQuotas(map[string]keyspace.NamespaceQuota{"ns/a": {MaxBytes: nsLimit - i%2, MaxKeys: keyspace.NoLimit}})
			w.spendReserve()
		}
		if used := w.group("ns/a").Bytes; used > nsLimit+nsLimit/10+nsReserve {
			w.Fatalf("the namespace holds %d", used)
		}
	})
}

func TestPreviewHoldsNothing(t *testing.T) {
	inWorld(t, kubernetes(t, hard(nsLimit)), func(w *world) {
		w.fill(nsLimit - 100)
		key := []byte("/registry/configmaps/a/x")
		for _, size := range []int64{100, 100, 101} {
			groups, refusal := w.e.Preview(w.Context(), key, size, keyspace.Value{})
			if len(groups) != 1 || groups[0].State != Warning || (refusal != nil) != (size > 100) {
				w.Fatalf("size %d: %+v, %v", size, groups, refusal)
			}
		}
		w.atRest()
	})
}
