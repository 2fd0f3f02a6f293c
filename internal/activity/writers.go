package activity

import (
	"cmp"
	"slices"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
)

const (
	groupWriters, allWriters = 12, 64
	// Writers are counted in the present window and the one before.
	writersWindow = 5 * time.Minute
	// writeBytes is what a write weighs beside its bytes, so that many small ones stand out too.
	writeBytes = 1000
)

// Writer is a client, and for Kubernetes objects the field manager that it wrote for.
type Writer struct {
	Client  accounting.Client
	Manager string
}

// WriterWrites is what a Writer has put in the last 5 to 10 minutes.
type WriterWrites struct {
	Writer
	Writes, Bytes uint64
	Last          time.Time
	Estimate      bool // it took another's slot, or some of its objects were not read
}

// writers is a Space-Saving sketch, as hotKeys is. The latest writer comes first, which
// makes the usual search short.
type writers struct {
	slots  []writerSlot
	window int64
}

type writerSlot struct {
	Writer
	last    int64    // Unix seconds
	tallies [2]tally // of the present window, and of the one before
	sampled bool     // its client's last Sampled object was this manager's
}

type tally struct {
	weight   uint64 // includes that of the writers it displaced
	bytes    uint64
	writes   uint32
	estimate bool
}

func (s *writerSlot) weight() uint64 { return s.tallies[0].weight + s.tallies[1].weight }

// turn moves on to the window of now, and frees the slots that are then empty.
func (w *writers) turn(now time.Time) {
	window := now.Unix() / int64(writersWindow/time.Second)
	if window == w.window || window == w.window-1 { // callers read the clock before they get the lock
		return
	}
	for i := range w.slots {
		s := &w.slots[i]
		if s.tallies = [2]tally{1: s.tallies[0]}; window != w.window+1 {
			s.tallies = [2]tally{}
		}
	}
	w.window, w.slots = window, slices.DeleteFunc(w.slots, func(s writerSlot) bool { return s.weight() == 0 })
	if len(w.slots) == 0 {
		w.slots = nil
	}
}

// standIn returns the writer that a client's Skipped object counts for: that of its
// last Sampled one, which over many writes gives each about its share. Its last write
// of any kind would not do. All of a cluster is one client, so a kubelet's pods, which
// are always read, would take the blame for a flood of custom resources.
func (w *writers) standIn(client accounting.Client) Writer {
	for i := range w.slots {
		if s := &w.slots[i]; s.sampled && s.Client == client {
			return s.Writer
		}
	}
	return Writer{Client: client}
}

// record counts a write.
func (w *writers) record(now time.Time, by Writer, sampling accounting.Sampling, bytes uint64, most int) {
	w.turn(now)
	skipped := sampling == accounting.Skipped
	if skipped {
		by = w.standIn(by.Client)
	}
	i := 0
	for i < len(w.slots) && w.slots[i].Writer != by {
		i++
	}
	switch {
	case i < len(w.slots):
	case i < most:
		w.slots = append(w.slots, writerSlot{Writer: by})
	default:
		i = 0
		for j := range w.slots {
			if w.slots[j].weight() <= w.slots[i].weight() {
				i = j
			}
		}
		old := w.slots[i].tallies
		w.slots[i] = writerSlot{Writer: by, tallies: [2]tally{{weight: old[0].weight, estimate: true}, {weight: old[1].weight}}}
	}
	if sampling == accounting.Sampled {
		for j := range w.slots {
			if w.slots[j].Client == by.Client {
				w.slots[j].sampled = j == i
			}
		}
	}
	s := w.slots[i]
	t := &s.tallies[0]
	s.last, *t = now.Unix(), tally{t.weight + bytes + writeBytes, t.bytes + bytes, t.writes + 1, t.estimate || skipped}
	copy(w.slots[1:i+1], w.slots)
	w.slots[0] = s
}

func (w *writers) addTo(sums map[Writer]WriterWrites, now time.Time) {
	w.turn(now)
	for _, s := range w.slots {
		sum := sums[s.Writer]
		sum.Writer, sum.Last = s.Writer, time.Unix(max(s.last, sum.Last.Unix()), 0)
		for _, t := range s.tallies {
			sum.Writes, sum.Bytes, sum.Estimate = sum.Writes+uint64(t.writes), sum.Bytes+t.bytes, sum.Estimate || t.estimate
		}
		sums[s.Writer] = sum
	}
}

// heaviest returns up to n writers, with those first that wrote most.
func heaviest(sums map[Writer]WriterWrites, n int) (list []WriterWrites) {
	for _, w := range sums {
		list = append(list, w)
	}
	slices.SortFunc(list, func(a, b WriterWrites) int {
		return cmp.Or(cmp.Compare(b.Bytes+b.Writes*writeBytes, a.Bytes+a.Writes*writeBytes), cmp.Compare(a.Manager, b.Manager), b.Last.Compare(a.Last))
	})
	return list[:min(n, len(list))]
}

// Writers returns up to n of the groups' recent writers. The group "" is all keys.
func (r *Recorder) Writers(now time.Time, n int, groups ...string) []WriterWrites {
	sums := map[Writer]WriterWrites{}
	for _, name := range groups {
		r.mu.Lock()
		if name == "" {
			r.writers.addTo(sums, now)
		} else if g := r.groups[name]; g != nil {
			g.writers.addTo(sums, now)
		}
		r.mu.Unlock()
	}
	return heaviest(sums, n)
}

// Granted records that etcd has granted a client a lease.
func (r *Recorder) Granted(now time.Time, to accounting.Client) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.grantees.record(now, Writer{Client: to}, 0, 0, allWriters)
}

// Grantees is Writers for leases, each of which counts as a write.
func (r *Recorder) Grantees(now time.Time, n int) []WriterWrites {
	sums := map[Writer]WriterWrites{}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.grantees.addTo(sums, now)
	return heaviest(sums, n)
}
