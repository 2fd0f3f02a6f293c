package brake_test

import (
	"strings"
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/enforce/brake"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// world is a brake with a ledger that is never late, and an etcd whose file holds
// just what that ledger says, and whatever a test adds.
type world struct {
	*testing.T
	brake  *brake.Brake
	ledger *accounting.Ledger
	policy keyspace.Policy
	rules  []keyspace.Rule

	quota, size int64
	foreign     int64 // in use, beyond what the ledger knows
}

func newWorld(t *testing.T, quota int64) *world {
	w := &world{T: t, quota: quota, policy: keyspace.Policy{Database: keyspace.Database{Mode: keyspace.Hard}, Stored: map[string]keyspace.Settings{}}}
	w.addRule("t", "/t/{tenant}/")
	return w
}

// addRule starts anew, with an empty etcd.
func (w *world) addRule(name, selector string) {
	rule := keyspace.Rule{Name: name, Prefixes: []string{selector}}
	if per, ok := keyspace.ParsePer(strings.TrimPrefix(selector, "per:")); ok {
		rule.Prefixes, rule.Kubernetes = nil, &keyspace.Kubernetes{Per: per}
	}
	w.rules = append(w.rules, rule)
	var err error
	if w.policy.Rules, err = keyspace.Compile(w.rules); err != nil {
		w.Fatal(err)
	}
	w.ledger = accounting.NewLedger(w.policy.Rules, accounting.NewIndex(), 1)
	w.brake = brake.New(w.ledger, time.Unix(1e9, 0))
	w.brake.Configure(w.policy, w.ledger)
	w.brake.SetStale(false)
}

func (w *world) restart() {
	saved := w.brake.Saved()
	w.brake = brake.New(w.ledger, w.brake.Now)
	w.brake.Configure(w.policy, w.ledger)
	w.brake.Restore(saved)
	w.sample()
	w.brake.SetStale(false)
}

func (w *world) inUse() int64 {
	all := w.ledger.Contents().Weight
	return all.Live + all.History + w.foreign
}

func (w *world) sample() {
	w.size = max(w.size, w.inUse())
	file := accounting.Member{Size: w.size, InUse: w.inUse(), Quota: w.quota, Asked: w.brake.Now}
	w.brake.Sampled(accounting.Database{Members: []accounting.Member{file}, Compacted: w.ledger.History().Compacted})
}

func (w *world) pass(d time.Duration) {
	for range d / (100 * time.Millisecond) {
		w.brake.Now = w.brake.Now.Add(100 * time.Millisecond)
		if w.brake.Tick(); w.brake.WantsSample() {
			w.sample()
		}
	}
}

func (w *world) compact() {
	w.ledger.Compact(w.ledger.Revision())
	w.sample()
}

func (w *world) groupOf(key string) string {
	groups := w.policy.Rules.GroupsOf([]byte(key), new(keyspace.Matches))
	return string(groups[keyspace.Innermost(groups)].Group)
}

func (w *world) write(key string, size int64, spared bool) *brake.Write {
	return &brake.Write{Puts: []brake.Put{{Key: key, Group: w.groupOf(key), Size: size, Cost: accounting.Cost(size), Spared: spared}}}
}

// put carries out the write if it may go.
func (w *world) put(key string, size int64, spared bool) brake.Verdict {
	write := w.write(key, size, spared)
	v := w.brake.Weigh(write)
	if v.Answer != brake.Go {
		w.brake.Note(v.Cause)
		return v
	}
	w.brake.Admit(write)
	w.apply(key, size)
	w.brake.End(write, true)
	return v
}

func (w *world) apply(key string, size int64) {
	c := accounting.Change{Key: []byte(key), Entry: accounting.Entry{Size: size, ModRevision: w.ledger.Revision() + 1}, Deleted: size == 0}
	_, existed := w.ledger.Group(w.groupOf(key))
	w.brake.Applied(brake.Event{Change: c, Old: w.ledger.Apply(c), Group: w.groupOf(key), Born: !existed, Recent: true})
	if w.ledger.Reach(c.ModRevision); w.inUse() > w.quota {
		w.Fatalf("NOSPACE at revision %d", c.ModRevision)
	}
}
