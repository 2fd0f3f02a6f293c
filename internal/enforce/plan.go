package enforce

import (
	"bytes"
	"fmt"
	"slices"
	"sort"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// compactorKey is written by kube-apiserver, which stops compacting if it fails.
const compactorKey = "compact_rev_key"

// plan is a top-level branch of a write, reduced to what can change usage.
type plan struct {
	steps
	puts    []*put // all of them, nested ones too
	deletes spans  // top-level only: a nested delete may not run, so it earns no credit
	survey  *survey
}

// steps is what runs for certain once a branch is taken, and its nested choices.
type steps struct {
	direct  []*put
	choices [][2]steps
}

// put is one key's part in a write, and later in its reservation.
type put struct {
	name  []byte // aliases the Write, so it is dropped when Admit returns
	size  int64
	value keyspace.Value
	guard int64 // the mod_revision the key must have for the put to run, or noGuard

	keepsValue bool
	certain    bool // not nested
	erased     bool // a later delete in the same branch removes the key again
	exempt     bool // never refused
	stem       int  // if not 0, only so much of the key is known

	key        *heldKey
	ticket     *Ticket // set once reserved
	prev, next *put    // the other reserved puts of the key
	seen       bool    // the watch has shown it
}

const noGuard = -1

// lasting returns the size that the put can raise its key to; 0 for none.
func (p *put) lasting() int64 {
	if p.keepsValue || p.erased {
		return 0
	}
	return p.size
}

// trusted reports whether the put runs only on the version that the ledger has.
func (p *put) trusted() bool { return p.guard == p.key.entry.ModRevision }

// planner reads a Write before the lock is taken.
type planner struct {
	ops    int
	seq    uint64
	guards map[string]int64 // only when there are too many to search
}

func (pl *planner) plan(p *plan, ops []Op, guards []Guard) error {
	if err := pl.read(p, &p.steps, ops); err != nil {
		return err
	}
	// etcd rejects a put and a delete that overlap, except where the delete has no end.
	var erasedFrom []byte
	direct := len(p.direct)
	for _, op := range slices.Backward(ops) {
		switch op.Kind {
		case Put:
			direct--
			p.direct[direct].certain = true
			p.direct[direct].erased = erasedFrom != nil && bytes.Compare(op.Key, erasedFrom) >= 0
		case Delete:
			s := deleteSpan(op)
			p.deletes = append(p.deletes, s)
			if s.end == nil && (erasedFrom == nil || bytes.Compare(s.start, erasedFrom) < 0) {
				erasedFrom = s.start
			}
		}
	}
	p.deletes = p.deletes.merged()
	for _, put := range p.puts {
		put.guard = pl.guard(guards, put.name)
	}
	return nil
}

func (pl *planner) read(p *plan, s *steps, ops []Op) error {
	if pl.ops += len(ops); pl.ops > MaxOps {
		return ErrTooManyOps
	}
	for i := range ops {
		switch op := &ops[i]; op.Kind {
		case Put:
			if bytes.HasPrefix(op.Key, []byte(keyspace.ReservedPrefix)) {
				return ErrReservedKey
			}
			put := pl.put(op)
			s.direct, p.puts = append(s.direct, put), append(p.puts, put)
		case Nested:
			var choice [2]steps
			for side, ops := range [2][]Op{op.Then, op.Else} {
				if err := pl.read(p, &choice[side], ops); err != nil {
					return err
				}
			}
			s.choices = append(s.choices, choice)
		}
	}
	return nil
}

func (pl *planner) put(op *Op) *put {
	p := &put{name: op.Key, value: keyspace.Inspect(op.Value), keepsValue: op.KeepValue, exempt: string(op.Key) == compactorKey}
	if op.AnySuffix {
		// As long as the longest lease id, and negative, which etcd never picks.
		p.stem, p.name = len(op.Key), fmt.Appendf(bytes.Clone(op.Key), "%x", pl.seq|1<<63)
	}
	p.size = int64(len(p.name) + len(op.Value))
	return p
}

func (pl *planner) guard(guards []Guard, key []byte) int64 {
	if len(guards) <= 8 {
		for _, g := range guards {
			if bytes.Equal(g.Key, key) {
				return g.ModRevision
			}
		}
		return noGuard
	}
	if pl.guards == nil {
		pl.guards = make(map[string]int64, len(guards))
		for _, g := range guards {
			pl.guards[string(g.Key)] = g.ModRevision
		}
	}
	if revision, ok := pl.guards[string(key)]; ok {
		return revision
	}
	return noGuard
}

// span is the keys from start up to end; a nil end is no bound.
type span struct{ start, end []byte }

func keySpan(key []byte) span {
	end := append(append(make([]byte, 0, len(key)+1), key...), 0)
	return span{end[:len(key)], end}
}

func deleteSpan(op Op) span {
	switch string(op.End) {
	case "":
		return keySpan(op.Key)
	case "\x00":
		return span{start: append([]byte{}, op.Key...)}
	}
	return span{bytes.Clone(op.Key), bytes.Clone(op.End)}
}

type spans []span

// merged sorts the spans and joins those that overlap, so no key is in two.
func (all spans) merged() spans {
	slices.SortFunc(all, func(a, b span) int { return bytes.Compare(a.start, b.start) })
	out := all[:0]
	for _, s := range all {
		if s.end != nil && bytes.Compare(s.start, s.end) >= 0 {
			continue
		}
		if len(out) == 0 {
			out = append(out, s)
			continue
		}
		switch last := &out[len(out)-1]; {
		case last.end == nil:
		case bytes.Compare(s.start, last.end) > 0:
			out = append(out, s)
		case s.end == nil || bytes.Compare(s.end, last.end) > 0:
			last.end = s.end
		}
	}
	return out
}

// contain reports whether key is in one of the merged spans.
func (all spans) contain(key string) bool {
	i := sort.Search(len(all), func(i int) bool { return string(all[i].start) > key }) - 1
	return i >= 0 && (all[i].end == nil || key < string(all[i].end))
}
