package judge

import (
	"bytes"
	"slices"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/enforce/brake"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// branch is the Then or the Else of a write, reduced to what can change usage.
// Each is judged alone, because only etcd knows which will run.
type branch struct {
	ticket *Ticket
	steps
	puts    []*put // all of them, nested ones too
	deletes spans  // top-level only: a nested delete may not run, so it earns no credit

	// What it has been given while it waits.
	locations *locations
	inquiry   *inquiry
	write     brake.Write

	// What the last Decide found.
	demands []demand
	byGroup map[*account][]*put // made on first use
	detour  int
	behind  *Ticket   // wait for this write,
	queue   *account  // or else for room in this group,
	until   time.Time // or else for this moment
}

// steps is what runs for certain once a branch is taken, and its nested Txns.
type steps struct {
	direct  []*put
	choices []choice
}

// choice is the two sides of a nested Txn.
type choice [2]steps

// put is one key's part in a write.
type put struct {
	branch *branch
	name   []byte // aliases the Op, so Submit drops it
	size   int64
	value  keyspace.Value
	guard  int64 // the mod_revision the key must have for the put to run, or noGuard

	keepsValue bool
	certain    bool // not nested
	erased     bool // a later delete in the same branch removes the key again
	exempt     bool // never refused
	seen       bool // the watch has shown it
	stem       int  // if not 0, only so much of the key is known

	key        *heldKey
	prev, next *put // the other admitted puts of the key
}

const (
	noGuard       = -1
	leaseIDDigits = 16
)

// before returns the version that the put replaces, as well as that is known.
func (p *put) before() accounting.Entry {
	if q := p.branch.inquiry; q != nil {
		if entry, answered := q.entries[p.key]; answered {
			return entry
		}
	}
	if p.trusted() {
		return p.key.entry
	}
	return p.key.known()
}

// written returns the size of the version that the put writes.
func (p *put) written() int64 {
	if p.keepsValue {
		return p.before().Size
	}
	return p.size
}

// lasting returns the size that the put can raise its key to; 0 for none.
func (p *put) lasting() int64 {
	if p.keepsValue || p.erased {
		return 0
	}
	return p.size
}

// trusted reports whether the put runs only on the version that the ledger has.
func (p *put) trusted() bool { return p.guard == p.key.entry.ModRevision }

// read fills b from ops, and takes their number from allowed.
func (b *branch) read(ops []Op, guards []Guard, allowed *int) error {
	if err := b.readSteps(&b.steps, ops, allowed); err != nil {
		return err
	}
	// etcd rejects a put and a delete that overlap, except where the delete has no end.
	var erasedFrom []byte
	direct := len(b.direct)
	for _, op := range slices.Backward(ops) {
		switch op.Kind {
		case Put:
			direct--
			b.direct[direct].certain = true
			b.direct[direct].erased = erasedFrom != nil && bytes.Compare(op.Key, erasedFrom) >= 0
		case Delete:
			s := opSpan(op.Key, op.End)
			b.deletes = append(b.deletes, s)
			if s.end == nil && (erasedFrom == nil || bytes.Compare(s.start, erasedFrom) < 0) {
				erasedFrom = s.start
			}
		}
	}
	b.deletes = b.deletes.merged()

	byKey := func(g Guard, key []byte) int { return bytes.Compare(g.Key, key) }
	slices.SortFunc(guards, func(a, b Guard) int { return byKey(a, b.Key) })
	for _, p := range b.puts {
		if i, found := slices.BinarySearchFunc(guards, p.name, byKey); found && p.stem == 0 {
			p.guard = guards[i].ModRevision
		}
	}
	return nil
}

func (b *branch) readSteps(s *steps, ops []Op, allowed *int) error {
	if *allowed -= len(ops); *allowed < 0 {
		return ErrTooManyOps
	}
	for i := range ops {
		switch op := &ops[i]; op.Kind {
		case Put:
			if bytes.HasPrefix(op.Key, []byte(keyspace.ReservedPrefix)) {
				return ErrReservedKey
			}
			p := &put{
				branch: b, name: op.Key, size: op.Sent(), guard: noGuard,
				value: keyspace.Inspect(op.Value), keepsValue: op.KeepValue, exempt: !op.KeepValue && keyspace.Exempt(op.Key, len(op.Value)),
			}
			p.value.Leased, p.value.Object = op.Leased, keyspace.IsObject(op.Value)
			if op.AnySuffix {
				p.stem, p.size = len(op.Key), p.size+leaseIDDigits
			}
			s.direct, b.puts = append(s.direct, p), append(b.puts, p)
		case Txn:
			var c choice
			for side, ops := range [2][]Op{op.Then, op.Else} {
				if err := b.readSteps(&c[side], ops, allowed); err != nil {
					return err
				}
			}
			s.choices = append(s.choices, c)
		}
	}
	return nil
}
