package soak

import (
	"errors"
	"fmt"
)

// footprint is what a proxy holds on to.
type footprint struct {
	goroutines, heapBytes int64
	reservations, waiting int64
	connections, streams  int64
}

// What a proxy at rest may differ by, from one look to the next.
const (
	spareGoroutines = 3
	spareHeapBytes  = 2 << 20
)

// checkRest compares a proxy that has no clients left with its earlier self.
func checkRest(before, now footprint) error {
	var problems []error
	for _, c := range []struct {
		what      string
		got, most int64
	}{
		{"goroutines", now.goroutines, before.goroutines + spareGoroutines},
		{"bytes of heap", now.heapBytes, before.heapBytes + spareHeapBytes},
		{"reservations", now.reservations, 0},
		{"waiting writes", now.waiting, 0},
		{"connections", now.connections, 0},
		{"streams", now.streams, 0},
	} {
		if c.got > c.most {
			problems = append(problems, fmt.Errorf("%d %s, want at most %d", c.got, c.what, c.most))
		}
	}
	return errors.Join(problems...)
}
