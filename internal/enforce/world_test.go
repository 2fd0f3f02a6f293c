package enforce

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// world plays etcd and the watch on a virtual clock, so that a test chooses the
// order of admission, commit and delivery. test/integration runs the same
// promises against etcd itself, where that order is luck.
type world struct {
	*testing.T
	e *Enforcer

	mu       sync.Mutex
	keys     map[string]accounting.Entry
	revision int64
	lagging  bool
	backlog  []accounting.Change
	heads    int
	down     bool
}

func inWorld(t *testing.T, o Options, test func(w *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, keys: map[string]accounting.Entry{}, revision: 1}
		w.start(o, nil)
		test(w)
	})
}

// start replaces the enforcer, as a restart of the proxy would.
func (w *world) start(o Options, checkpoint *accounting.State) {
	w.e = New(o)
	if checkpoint != nil {
		w.e.Restore(*checkpoint)
	}
	w.rescan()
	w.e.Following()
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	e := w.e
	wg.Go(func() { e.Run(ctx, w) })
	w.Cleanup(func() { cancel(); wg.Wait() })
	synctest.Wait()
}

func (w *world) rescan() {
	w.mu.Lock()
	defer w.mu.Unlock()
	index := accounting.NewIndex()
	for key, entry := range w.keys {
		index.Set([]byte(key), entry)
	}
	w.backlog = nil
	w.e.Replace(index, w.revision)
}

func (w *world) Head(context.Context) (int64, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.down {
		return 0, errors.New("down")
	}
	w.heads++
	return w.revision, nil
}

func (w *world) Walk(_ context.Context, start, end []byte, visit func([]byte, accounting.Entry) bool) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, key := range slices.Sorted(maps.Keys(w.keys)) {
		if key >= string(start) && (end == nil || key < string(end)) && !visit([]byte(key), w.keys[key]) {
			break
		}
	}
	return nil
}

func (w *world) entry(key string) accounting.Entry {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.keys[key]
}

func (w *world) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

// lag holds the watch back; deliver lets all of it through.
func (w *world) lag() { w.locked(func() { w.lagging = true }) }

func (w *world) deliver() {
	w.locked(func() {
		w.e.Apply(w.backlog)
		w.lagging, w.backlog = false, nil
	})
	synctest.Wait()
}

// commit applies ops as one revision, taking the Then of nested ones.
func (w *world) commit(ops ...Op) (revision int64) {
	w.locked(func() { revision = w.commitLocked(ops) })
	return revision
}

func (w *world) commitLocked(ops []Op) int64 {
	before := len(w.backlog)
	w.run(ops)
	if len(w.backlog) > before {
		w.revision++
	}
	if !w.lagging {
		w.e.Apply(w.backlog)
		w.backlog = nil
	}
	return w.revision
}

func (w *world) run(ops []Op) {
	for _, op := range ops {
		switch op.Kind {
		case Put:
			entry := accounting.NewEntry(op.Key, op.Value, w.revision+1)
			if op.KeepValue {
				entry.Size = w.keys[string(op.Key)].Size
			}
			w.keys[string(op.Key)] = entry
			w.backlog = append(w.backlog, accounting.Change{Key: op.Key, Entry: entry})
		case Delete:
			for _, key := range slices.Sorted(maps.Keys(w.keys)) {
				if key == string(op.Key) || key > string(op.Key) && (key < string(op.End) || string(op.End) == "\x00") {
					delete(w.keys, key)
					w.backlog = append(w.backlog, accounting.Change{Key: []byte(key), Entry: accounting.Entry{ModRevision: w.revision + 1}, Deleted: true})
				}
			}
		case Txn:
			w.run(op.Then)
		}
	}
}

func (w *world) admit(ops ...Op) *Ticket {
	v, err := w.e.Admit(w.Context(), &Op{Kind: Txn, Then: ops}, nil)
	if err != nil {
		w.Errorf("Admit: %v", err)
	}
	return v
}

// admitLater admits in the background, and returns once that has gone as far as it can.
func (w *world) admitLater(ops ...Op) <-chan *Ticket {
	verdict := make(chan *Ticket, 1)
	go func() { verdict <- w.admit(ops...) }()
	synctest.Wait()
	return verdict
}

// write is what the proxy does: admit, commit, report.
func (w *world) write(ops ...Op) error {
	v := w.admit(ops...)
	if v.Then == nil {
		v.Committed(w.commit(ops...))
	}
	return v.Then
}

func (w *world) passes(ops ...Op) {
	w.Helper()
	if err := w.write(ops...); err != nil {
		w.Fatalf("write refused: %v", err)
	}
}

func (w *world) refused(ops ...Op) {
	w.Helper()
	_ = w.refusal(ops...)
}

func (w *world) refusal(ops ...Op) *Refusal {
	w.Helper()
	var refusal *Refusal
	if err := w.write(ops...); !errors.As(err, &refusal) {
		w.Fatalf("write got %v, want a refusal", err)
	}
	return refusal
}

func (w *world) group(name string) GroupReport {
	g, _, _ := w.e.Group(name)
	return g
}

// atRest checks that nothing is left behind once all writes have ended.
func (w *world) atRest() {
	w.Helper()
	w.deliver()
	time.Sleep(judge.Grace + 2*heartbeat)
	if h := w.e.Health(); h.Reservations+h.Waiting != 0 {
		w.Fatalf("not at rest: %+v", h)
	}
}

// sized is a put that makes key exactly size bytes.
func sized(key string, size int) Op {
	return Op{Kind: Put, Key: []byte(key), Value: []byte(strings.Repeat("x", size-len(key)))}
}

func del(key string) Op             { return Op{Kind: Delete, Key: []byte(key)} }
func delRange(start, end string) Op { return Op{Kind: Delete, Key: []byte(start), End: []byte(end)} }

func compile(t testing.TB, rules ...keyspace.Rule) *keyspace.Rules {
	t.Helper()
	compiled, err := keyspace.Compile(rules)
	if err != nil {
		t.Fatal(err)
	}
	return compiled
}

func hard(maxBytes int64) keyspace.Settings {
	return keyspace.Settings{Mode: new(keyspace.Hard), MaxBytes: &maxBytes}
}

// underA is one rule, "a", for the keys under /a/.
func underA(t testing.TB, s keyspace.Settings) Options {
	return Options{Rules: compile(t, keyspace.Rule{Name: "a", Prefixes: []string{"/a/"}, Settings: s}), Replicas: 1, WhenStale: Allow}
}
