package brake_test

import (
	"cmp"
	"fmt"
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/enforce/brake"
)

func TestInventedNamesNeitherFillMemoryNorTakeTheirHistoryAlong(t *testing.T) {
	const names = 20_000
	w := newWorld(t, 24<<20)
	w.foreign = w.quota * 76 / 100
	w.sample()
	for n := range names {
		w.apply(fmt.Sprintf("/t/%d/", n), 10)
		if w.apply(fmt.Sprintf("/t/%d/", n), 0); n%1000 == 0 {
			w.pass(100 * time.Millisecond)
		}
	}
	w.restart()
	if kept := len(w.brake.Saved().Takings); kept > names/3 {
		t.Errorf("%d of %d names are kept", kept, names)
	}
	if v := w.put("/t/new/", 5000, false); v.Answer != brake.Refuse || v.Cause.Reason != brake.Crowded {
		t.Errorf("one more name got: %s", say(v))
	}
}

func TestThePaceGoesOnWhenTombstonesClaimAllThatIsLeft(t *testing.T) {
	w := newWorld(t, 16<<20)
	w.sample()
	for n := 0; w.inUse() < w.quota*89/100; n++ {
		w.apply(fmt.Sprint("/t/big/", n), 400)
	}
	w.pass(time.Minute)
	shrink := w.write("/t/big/0", 300, true)
	v := w.brake.Weigh(shrink)
	if v.Answer != brake.Pace {
		t.Fatal(say(v))
	}
	w.brake.Queue(shrink, v.Cause)
	w.pass(10 * time.Second)
	if v = w.brake.Weigh(shrink); v.Answer != brake.Go {
		t.Fatal(say(v))
	}
}

func TestALeakOfLeasesLeavesRoomForLongerThanThePaceLasts(t *testing.T) {
	w := newWorld(t, 16<<20)
	w.foreign = w.quota * 76 / 100
	w.sample()
	var grant *brake.Write
	for end := w.brake.Now.Add(20 * time.Minute); w.brake.Now.Before(end); {
		grant = cmp.Or(grant, &brake.Write{Grant: true, Puts: []brake.Put{{Group: "leak", Size: accounting.LeaseSize, Cost: accounting.LeaseCost, Spared: true}}})
		switch v := w.brake.Weigh(grant); v.Answer {
		case brake.Go:
			w.brake.Admit(grant)
			grant, w.foreign = nil, w.foreign+72
		case brake.Pace:
			if joined, _ := w.brake.Queue(grant, v.Cause); joined {
				continue
			}
			fallthrough
		default:
			w.pass(100 * time.Millisecond)
		}
	}
	w.mustPass("/t/quiet/key", 100_000)
}
