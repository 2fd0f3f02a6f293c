package nap

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestLongWorkRestsAndShortWorkDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, c := range []struct {
			turns int
			want  time.Duration
		}{{3, 0}, {31, 10 * rest}} {
			var p Worker
			began := time.Now()
			for range c.turns {
				time.Sleep(work / 3)
				for range stepsPerLook {
					p.Step()
				}
			}
			if rested := time.Since(began) - time.Duration(c.turns)*work/3; rested != c.want {
				t.Errorf("%d turns rested %s, want %s", c.turns, rested, c.want)
			}
		}
	})
}
