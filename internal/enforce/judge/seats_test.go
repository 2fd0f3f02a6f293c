package judge_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func withSeats(rule keyspace.Rule, seats int64) keyspace.Rule {
	rule.MaxConcurrency = &seats
	return rule
}

func seated(t *testing.T, mode keyspace.Mode, list ...keyspace.Rule) keyspace.Policy {
	for i := range list {
		list[i].Mode = &mode
	}
	compiled, err := keyspace.Compile(list)
	if err != nil {
		t.Fatal(err)
	}
	return keyspace.Policy{Rules: compiled}
}

func (r *replica) enterCall(op judge.Op) (c *judge.Call, waits bool) {
	c = new(judge.NewCall(r.judge.Policy().Rules, &op, new(keyspace.Matches)))
	c.Authorized = true
	return c, r.judge.Enter(c) == judge.Turn
}

func list(prefix string) judge.Op {
	return judge.Op{Kind: judge.Range, Key: []byte(prefix + "/"), End: []byte(prefix + "0"), Returns: true}
}

func TestHowManySeatsACallTakes(t *testing.T) {
	w := newWorld(t)
	for i := range 500 {
		w.etcd.commit([]op{{key: fmt.Sprintf("/registry/pods/a/%0200d", i), size: 2028}}, nil)
	}
	w.etcd.commit([]op{{key: "/registry/secrets/a/s", size: 5 << 20}, {key: "/registry/leases/a/big", size: 200 << 10}}, nil)
	r := w.addReplica(seated(t, keyspace.Hard, withSeats(keyspace.Rule{Name: "c", Kubernetes: &keyspace.Kubernetes{Per: keyspace.PerCluster}}, 20)))
	pods := func(change func(*judge.Op)) judge.Op {
		op := list("/registry/pods/a")
		change(&op)
		return op
	}
	get := func(key string) judge.Op { return judge.Op{Kind: judge.Range, Key: []byte(key), Returns: true} }
	whole := []judge.Op{list("/registry/pods/a")}
	for name, c := range map[string]struct {
		op    judge.Op
		seats int64
	}{
		"a list of 1000 KiB":        {whole[0], 11},
		"its first 100 keys":        {pods(func(op *judge.Op) { op.Limit = 100 }), 3},
		"its names":                 {pods(func(op *judge.Op) { op.KeysOnly = true }), 2},
		"its count":                 {pods(func(op *judge.Op) { op.Returns = false }), 1},
		"it in either branch":       {judge.Op{Kind: judge.Txn, Then: whole, Else: whole}, 11},
		"more than there are seats": {get("/registry/secrets/a/s"), 20},
		"a put of 250 KiB":          {judge.Op{Kind: judge.Put, Key: []byte("/registry/secrets/a/s"), Value: make([]byte, 250<<10)}, 3},
		"a lease":                   {get("/registry/leases/a/leader"), 0},
		"a large lease":             {get("/registry/leases/a/big"), 3},
		"a list of leases":          {list("/registry/leases/b"), 1},
		"the health check":          {get("/registry/health"), 0},
		"a read beyond the group":   {list(""), 0},
	} {
		call, _ := r.enterCall(c.op)
		if taken := r.judge.Seats("c").Taken; taken != c.seats {
			t.Errorf("%s takes %d seats, want %d", name, taken, c.seats)
		}
		r.judge.Leave(call)
	}
}

var (
	tenantRule = keyspace.Rule{Name: "t", Prefixes: []string{"/t/{tenant}/"}}
	allRule    = keyspace.Rule{Name: "all", Prefixes: []string{"/t/"}}
)

func TestABacklogDoesNotSitInTheSeatsOfAnEnclosingRule(t *testing.T) {
	r := newWorld(t).addReplica(seated(t, keyspace.Hard, withSeats(tenantRule, 2), withSeats(allRule, 3)))
	for range 10 {
		r.enterCall(list("/t/loud"))
	}
	if _, waits := r.enterCall(list("/t/quiet")); waits {
		t.Fatal("the neighbour waits")
	}
}

func TestWarnModeCountsWhoWouldHaveWaited(t *testing.T) {
	r := newWorld(t).addReplica(seated(t, keyspace.Warn, withSeats(tenantRule, 2)))
	for i := range 4 {
		if c, waits := r.enterCall(list("/t/a")); waits || c.Visits[0].Waited != (i >= 2) {
			t.Fatalf("call %d waits: %v, and is counted: %v", i, waits, c.Visits[0].Waited)
		}
	}
}

// Calls of any size, in several groups, come, finish and give up at random, while
// the limits change which group is taken first.
func TestSeatsAreNeverExceededOrLeaked(t *testing.T) {
	type call struct {
		*judge.Call
		tenants []int
		sent    int64
	}
	const keyBytes = int64(len("/t/0/k"))
	value := make([]byte, 300<<10)
	for seed := range *seeds {
		random := rand.New(rand.NewPCG(seed, 2))
		var each, all int64
		policy := func() keyspace.Policy {
			each, all = 1+random.Int64N(6), 1+random.Int64N(9)
			return seated(t, keyspace.Hard, withSeats(tenantRule, each), withSeats(allRule, all))
		}
		r := newWorld(t).addReplica(policy())
		var waiting, running []call
		// Seats that were taken under other limits are counted as they were taken.
		seats := map[*judge.Call][2]int64{}
		start := func(c call) {
			running = append(running, c)
			seats[c.Call] = [2]int64{min(each, 1+c.sent/(100<<10)), min(all, 1+int64(len(c.tenants))*c.sent/(100<<10))}
			var inAll int64
			inTenant := map[int]int64{}
			for _, other := range running {
				inAll += seats[other.Call][1]
				for _, tenant := range other.tenants {
					inTenant[tenant] += seats[other.Call][0]
				}
			}
			if inAll > all || slices.ContainsFunc(c.tenants, func(tenant int) bool { return inTenant[tenant] > each }) {
				t.Fatalf("seed %d: %d of %d seats are taken in all, and %v of %d in each", seed, inAll, all, inTenant, each)
			}
		}
		for step := 0; step < 300 || len(running) > 0; step++ {
			switch n := random.IntN(20); {
			case n < 9 && step < 300:
				c := call{tenants: random.Perm(3)[:1+random.IntN(2)], sent: keyBytes + random.Int64N(int64(len(value)))}
				txn := judge.Op{Kind: judge.Txn}
				for _, tenant := range c.tenants {
					txn.Then = append(txn.Then, judge.Op{Kind: judge.Put, Key: fmt.Appendf(nil, "/t/%d/k", tenant), Value: value[:c.sent-keyBytes]})
				}
				var waits bool
				if c.Call, waits = r.enterCall(txn); waits {
					waiting = append(waiting, c)
				} else {
					start(c)
				}
			case n < 17 && len(running) > 0:
				i := random.IntN(len(running))
				r.judge.Leave(running[i].Call)
				running = slices.Delete(running, i, i+1)
			case n < 19 && len(waiting) > 0:
				i := random.IntN(len(waiting))
				r.judge.Leave(waiting[i].Call)
				waiting = slices.Delete(waiting, i, i+1)
			case n == 19:
				r.judge.SetPolicy(policy(), nil)
			default:
				r.judge.Tick()
			}
			r.judge.CheckInvariants()
			for _, c := range r.judge.Ready().Seated {
				i := slices.IndexFunc(waiting, func(w call) bool { return w.Call == c })
				if slices.ContainsFunc(waiting[:i], func(w call) bool { return slices.Equal(w.tenants, waiting[i].tenants) }) {
					t.Fatalf("seed %d: a call overtook an earlier one for the same groups", seed)
				}
				start(waiting[i])
				waiting = slices.Delete(waiting, i, i+1)
			}
		}
		for _, group := range []string{"all", "t/0", "t/1", "t/2"} {
			if taken := r.judge.Seats(group).Taken; taken != 0 || len(waiting) > 0 {
				t.Fatalf("seed %d: with nothing under way, %d calls wait and %s has %d seats taken", seed, len(waiting), group, taken)
			}
		}
	}
}
