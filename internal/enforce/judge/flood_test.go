package judge_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const (
	floodQuota = 8 << 20
	floodStep  = 50 * time.Millisecond
	statusLag  = 4 // steps
)

// flood simulates the brake: writers flood a small etcd through one to three
// judges, whose watches and samples are late, while a neighbour goes on.
type flood struct {
	*world
	random    *rand.Rand
	compacted int64
	size      int64
	reports   []accounting.Member // after each step
	sent      []*call
	heldBack  bool // a write of this run was refused or paced
}

// inUse is the model's file: every version that no compaction has dropped, with
// a fifth for half-empty pages and 60 bytes for each record.
func (f *flood) inUse() (bytes int64) {
	for _, v := range f.etcd.states[f.compacted] {
		bytes += v.size*6/5 + 60
	}
	for _, events := range f.etcd.events[f.compacted+1:] {
		for _, e := range events {
			bytes += max(e.size, int64(len(e.key)))*6/5 + 60
		}
	}
	return bytes
}

func TestSimulatedFloods(t *testing.T) {
	shapes := map[string]func(n int, size int64) op{
		"rewrites": func(_ int, size int64) op { return op{key: "/t/loud/key", size: size} },
		"shrinks":  func(n int, size int64) op { return op{key: "/t/loud/key", size: size - int64(n)%1000} },
		"piles":    func(n int, size int64) op { return op{key: fmt.Sprint("/t/loud/", n), size: size} },
		"invents":  func(n int, size int64) op { return op{key: fmt.Sprintf("/t/loud%d/key", n), size: size} },
		"spreads":  func(n int, size int64) op { return op{key: fmt.Sprintf("/t/loud%d/key", n%15), size: size} },
	}
	rules, err := keyspace.Compile([]keyspace.Rule{{Name: "t", Prefixes: []string{"/t/{tenant}/"}}})
	if err != nil {
		t.Fatal(err)
	}
	for name, shape := range shapes {
		for seed := range max(*seeds/15, 1) {
			t.Run(fmt.Sprint(name, seed), func(t *testing.T) {
				f := &flood{world: newWorld(t), random: rand.New(rand.NewPCG(seed, 1))}
				f.etcd.commit([]op{{key: "/t/quiet/key", size: 100}}, nil)
				f.report()
				for range 1 + seed%3 {
					r := f.addReplica(keyspace.Policy{Rules: rules, Database: keyspace.Database{Mode: keyspace.Hard}})
					r.tell(func(j *judge.Judge) { j.SetReplicas(1 + int(seed%3)) })
					f.sample(r)
				}
				size, n := 40_000+f.random.Int64N(100_000), 0
				next := func() op { n++; return shape(n, size) }
				f.run(next, 1+15*int(seed/3%2), 0)
				f.compacted = f.etcd.head()
				if before := f.etcd.head(); f.run(next, 16, 5*time.Second) < 10 && name != "piles" && name != "invents" {
					t.Fatalf("the brake did not let go after the compaction at revision %d", before)
				}
			})
		}
	}
}

func (f *flood) report() {
	inUse := f.inUse()
	if f.size = max(f.size, inUse); f.size > floodQuota {
		f.Fatalf("NOSPACE at revision %d", f.etcd.head())
	}
	f.reports = append(f.reports, accounting.Member{Size: f.size, InUse: inUse, Quota: floodQuota})
}

func (f *flood) sample(r *replica) {
	m := f.reports[max(0, len(f.reports)-1-f.random.IntN(statusLag))]
	m.Asked = f.now
	r.tell(func(j *judge.Judge) {
		j.Sampled(accounting.Database{Members: []accounting.Member{m}, Compacted: f.compacted})
	})
}

// run floods for a least time, and until the brake has held for a while, and returns how many of
// the flood's writes passed.
func (f *flood) run(next func() op, writers int, least time.Duration) (passed int) {
	f.heldBack = false
	for step, held := 0, 0; held < 30 || step < int(least/floodStep); step++ {
		if step > 2000 {
			f.Fatalf("the flood was never held back, with %d bytes in use", f.inUse())
		}
		beside := pick(f.random, f.replicas)
		for _, r := range f.replicas {
			if r.judge.WantsSample() {
				f.sample(r)
			}
			for len(r.waiting) < writers {
				r.submit(txn{branches: [2][]op{{next()}}})
			}
			if r == beside {
				r.submit(txn{branches: [2][]op{{{key: "/t/quiet/key", size: 100}}}})
			}
			passed += f.serve(r)
		}
		f.sent = slices.DeleteFunc(f.sent, func(c *call) bool {
			c.run(nil)
			c.reply()
			return true
		})
		f.report()
		if f.pass(floodStep); f.heldBack {
			held++
		}
	}
	return passed
}

// serve lets a replica do what it can, and checks the verdicts.
func (f *flood) serve(r *replica) (passed int) {
	if f.random.IntN(3) > 0 {
		for r.shown < f.etcd.head() {
			r.show(func() {})
		}
	}
	for {
		i := slices.IndexFunc(r.waiting, func(c *call) bool { return c.awake })
		if i < 0 && !r.headDue() {
			return passed
		} else if i < 0 {
			r.readHead()
			continue
		}
		c := r.waiting[i]
		decided := c.advance()
		if f.heldBack = f.heldBack || c.Then != nil || c.Paced != nil; !decided {
			continue
		}
		put := c.branches[0][0]
		quiet := strings.HasPrefix(put.key, "/t/quiet/")
		_, refused := errors.AsType[*judge.Refusal](c.Then)
		switch {
		case c.Then == nil && !quiet:
			passed++
			fallthrough
		case c.Then == nil:
			f.sent = append(f.sent, c)
		case quiet || refused && !slices.ContainsFunc(f.etcd.states[r.shown:], func(k keys) bool { return put.size >= k[put.key].size }):
			f.Fatalf("%+v got: %v", put, c.Then)
		}
	}
}
