package enforce

import (
	"errors"
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
)

func TestGrowthWaitsTwoSecondsFromTheMomentOfStaleness(t *testing.T) {
	inWorld(t, underA(t, hard(100)), func(w *world) {
		w.passes(sized("/a/1", 100))
		w.e.Interrupted(errors.New("cut"))
		start := time.Now()
		w.passes(sized("/a/1", 90))
		w.passes(sized("/elsewhere", 900))
		if time.Since(start) != 0 {
			w.Fatal("a shrink or an unenforced write waited")
		}
		time.Sleep(time.Second)
		w.passes(sized("/a/2", 100))
		w.passes(sized("/a/3", 100))
		if h := w.e.Health(); time.Since(start) != judge.StaleWait || !h.Stale || h.StaleAllowed != 2 {
			w.Fatalf("after %v: %+v", time.Since(start), h)
		}
		w.e.Following()
		time.Sleep(2 * tickEvery)
		w.refused(sized("/a/4", 10))
		w.atRest()
	})
}

func TestABriefInterruptionLetsNothingThrough(t *testing.T) {
	inWorld(t, underA(t, hard(100)), func(w *world) {
		w.e.Interrupted(errors.New("cut"))
		verdict := w.admitLater(sized("/a/1", 101))
		time.Sleep(time.Second)
		w.e.Following()
		if (<-verdict).Then == nil {
			w.Fatal("admitted")
		}
	})
}

func TestGrowthWaitsLongerForAMoveButNotForEver(t *testing.T) {
	o := underA(t, hard(100))
	o.Moving = func() bool { return true }
	inWorld(t, o, func(w *world) {
		w.e.Interrupted(errors.New("cut"))
		start := time.Now()
		if w.passes(sized("/a/1", 101)); time.Since(start) != judge.MoveWait {
			w.Fatalf("let through after %v", time.Since(start))
		}
	})
}

func TestRejectWhileTheWatchIsSilentlyHeldBack(t *testing.T) {
	o := underA(t, hard(1000))
	o.WhenStale = Reject
	inWorld(t, o, func(w *world) {
		w.passes(sized("/a/gone", 500))
		w.lag()
		w.commit(del("/a/gone"), sized("/a/new", 500))
		time.Sleep(heartbeat + judge.StaleWait + tickEvery)
		w.passes(sized("/a/new", 400))
		var unavailable *Unavailable
		for _, op := range []Op{sized("/a/new", 401), sized("/a/gone", 100)} {
			if err := w.write(op); !errors.As(err, &unavailable) {
				w.Fatalf("%s got %v, want Unavailable", op.Key, err)
			}
		}
		time.Sleep(6 * time.Second)
		if h := w.e.Health(); h.Reservations != 0 || h.StaleRejected != 2 || !h.EtcdAnswers {
			w.Fatalf("health = %+v", h)
		}
		w.deliver()
		w.passes(sized("/a/gone", 600))
		w.refused(sized("/a/more", 10))
	})
}

func TestEtcdThatDoesNotAnswerIsStale(t *testing.T) {
	inWorld(t, underA(t, hard(100)), func(w *world) {
		w.locked(func() { w.down = true })
		if err := w.e.CatchUp(w.Context()); err == nil {
			w.Fatal("caught up with an etcd that is down")
		}
		if h := w.e.Health(); !h.Stale || h.EtcdAnswers || !h.Built {
			w.Fatalf("health = %+v", h)
		}
		w.locked(func() { w.down = false })
		if err := w.e.CatchUp(w.Context()); err != nil || w.e.Health().Stale {
			w.Fatalf("still stale: %v", err)
		}
	})
}

func TestHoldsOfALostHistoryEnd(t *testing.T) {
	inWorld(t, underA(t, hard(100)), func(w *world) {
		w.admit(sized("/a/1", 100)).Committed(5000)
		time.Sleep(2 * heartbeat)
		w.passes(sized("/a/2", 100))
		w.atRest()
	})
}
