package accounting

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

func TestMeasureEqualsAWalk(t *testing.T) {
	random, index := rand.New(rand.NewPCG(1, 1)), NewIndex()
	key := func() []byte { return fmt.Append(nil, random.IntN(3000)) }
	for step := range 20_000 {
		// The index grows and shrinks by turns, so that blocks split and merge.
		if random.IntN(10) < 2+6*(step/5000%2) {
			index.Delete(key())
		} else {
			index.Set(key(), Entry{Size: 5 + random.Int64N(1000)})
		}
		if step%20 != 0 {
			continue
		}
		index = index.Clone()
		start, end, maxKeys := key(), key(), 1+random.Int64N(3000)
		if step%100 == 0 {
			end = nil
		}
		var want Usage
		var wantNames int64
		for key, entry := range index.Range(start, end) {
			if want.Keys < maxKeys {
				want, wantNames = want.Add(entry.Usage()), wantNames+int64(len(key))
			}
		}
		if got, names := index.Measure(start, end, maxKeys, func(Usage, int64) bool { return false }); got != want || names != wantNames {
			t.Fatalf("%d keys of [%s, %s): %v and %d, want %v and %d", maxKeys, start, end, got, names, want, wantNames)
		}
	}
}
