package judge_test

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/enforce/judge"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const ms = time.Millisecond

// tenant is some clients, each of which sends a put when its last is answered.
type tenant struct {
	name        string
	clients     int
	bytes       int
	pause       time.Duration // between calls
	from, until time.Duration // until is 0 for no end

	delays []time.Duration // of the calls that were sent after the settling time
}

func (t *tenant) p99() time.Duration {
	slices.Sort(t.delays)
	return t.delays[len(t.delays)*99/100]
}

// queueing is the model that auto.go states: etcd is one queue, and a calm delay.
type queueing struct {
	calm             func(now time.Duration, random *rand.Rand) time.Duration
	settling, length time.Duration
	tenants          []tenant
}

type moment struct {
	at time.Duration
	do func()
}

type agenda []moment

func (a agenda) Len() int           { return len(a) }
func (a agenda) Less(i, j int) bool { return a[i].at < a[j].at }
func (a agenda) Swap(i, j int)      { a[i], a[j] = a[j], a[i] }
func (a *agenda) Push(m any)        { *a = append(*a, m.(moment)) }
func (a *agenda) Pop() (last any) {
	last, *a = (*a)[len(*a)-1], (*a)[:len(*a)-1]
	return last
}

// play returns the tenants with their delays.
func (q queueing) play(t *testing.T, seed uint64, seats int64) []tenant {
	policy, epoch := seated(t, keyspace.Hard, withSeats(tenantRule, seats)), time.Unix(1e9, 0)
	j, random, tenants := judge.New(policy.Rules, epoch), rand.New(rand.NewPCG(seed, 3)), slices.Clone(q.tenants)
	var (
		now, freeAt time.Duration
		todo        agenda
		buf         keyspace.Matches
		standing    = map[*judge.Call]func(){}
	)
	after := func(d time.Duration, do func()) { heap.Push(&todo, moment{now + d, do}) }
	var send func(*tenant, *judge.Op)
	send = func(who *tenant, op *judge.Op) {
		if who.until > 0 && now >= who.until {
			return
		}
		c, sent := new(judge.NewCall(policy.Rules, op, &buf)), now
		forward := func() {
			work := 200*time.Microsecond + time.Duration(who.bytes)*2*time.Nanosecond
			freeAt = max(freeAt, now) + time.Duration(float64(work)*(0.5+random.Float64()))
			after(freeAt-now+q.calm(now, random), func() {
				j.Answered(c)
				if j.Leave(c); sent >= q.settling {
					who.delays = append(who.delays, now-sent)
				}
				after(who.pause, func() { send(who, op) })
			})
		}
		if c.Authorized = true; j.Enter(c) == judge.Turn {
			standing[c] = forward
		} else {
			forward()
		}
	}
	for i := range tenants {
		who := &tenants[i]
		op := &judge.Op{Kind: judge.Put, Key: []byte("/t/" + who.name + "/k"), Value: make([]byte, who.bytes), Size: int64(who.bytes)}
		for range who.clients {
			after(who.from, func() { send(who, op) })
		}
	}
	for tick := time.Duration(0); tick <= q.length; tick += 100 * ms {
		after(tick, j.Tick)
	}
	for now < q.length {
		next := heap.Pop(&todo).(moment)
		now = next.at
		j.SetTime(epoch.Add(now))
		next.do()
		for _, c := range j.Ready().Seated {
			standing[c]()
			delete(standing, c)
		}
	}
	return tenants
}

func steady(d time.Duration) func(time.Duration, *rand.Rand) time.Duration {
	return func(time.Duration, *rand.Rand) time.Duration { return d }
}

var quietTenant = tenant{name: "quiet", clients: 1, bytes: 256, pause: 2 * ms}

func TestAutomaticSeatsProtectAQuietTenant(t *testing.T) {
	t.Parallel()
	flood := func(clients, bytes int) tenant { return tenant{name: "loud", clients: clients, bytes: bytes} }
	late := quietTenant
	late.from = time.Second
	for name, q := range map[string]queueing{
		"small puts":                  {steady(ms), 500 * ms, 3 * time.Second, []tenant{quietTenant, flood(512, 1000)}},
		"large calls":                 {steady(ms), 500 * ms, 3 * time.Second, []tenant{quietTenant, flood(64, 1<<20)}},
		"two floods":                  {steady(ms), 500 * ms, 3 * time.Second, []tenant{quietTenant, flood(256, 1000), {name: "other", clients: 256}}},
		"a flood that came earlier":   {steady(ms), 1500 * ms, 4 * time.Second, []tenant{late, flood(512, 1000)}},
		"one of large calls that did": {steady(ms), 1500 * ms, 4 * time.Second, []tenant{late, flood(256, 200_000)}},
		"far from etcd":               {steady(10 * ms), 500 * ms, 3 * time.Second, []tenant{quietTenant, flood(512, 1000)}},
	} {
		for seed := range uint64(2) {
			auto, unlimited := q.play(t, seed, keyspace.AutoSeats), q.play(t, seed, keyspace.NoLimit)
			if got, without := auto[0].p99(), unlimited[0].p99(); got > without/4 {
				t.Errorf("%s, seed %d: the quiet tenant's p99 is %s, and %s with no limit", name, seed, got, without)
			}
			if got, without := len(auto[1].delays), len(unlimited[1].delays); got < without*8/10 {
				t.Errorf("%s, seed %d: the flood made %d calls, and %d with no limit", name, seed, got, without)
			}
		}
	}
}

func TestAutomaticSeatsCostNothingWhereTheyCannotHelp(t *testing.T) {
	t.Parallel()
	busy := func(name string, clients int) tenant { return tenant{name: name, clients: clients, bytes: 1000} }
	gone := quietTenant
	gone.until = time.Second
	slowing := func(now time.Duration, _ *rand.Rand) time.Duration { return ms + min(now/time.Second, 1)*40*ms }
	erratic := func(_ time.Duration, random *rand.Rand) time.Duration {
		return 10*ms + time.Duration(random.IntN(20)/19)*40*ms
	}
	hiccups := func(now time.Duration, _ *rand.Rand) time.Duration {
		return 10*ms + max(30*ms-(now+500*ms)%time.Second, 0)
	}
	for name, q := range map[string]queueing{
		"a hiccup every second":  {hiccups, 0, 5 * time.Second, []tenant{busy("a", 32), quietTenant}},
		"a flood alone":          {steady(10 * ms), 0, 2 * time.Second, []tenant{busy("a", 512)}},
		"a neighbour that left":  {steady(50 * ms), 3200 * ms, 5 * time.Second, []tenant{busy("a", 1000), gone}},
		"two equal tenants":      {steady(10 * ms), 0, 2 * time.Second, []tenant{busy("a", 256), busy("b", 256)}},
		"writers far from etcd":  {steady(10 * ms), 0, 2 * time.Second, []tenant{busy("a", 64), quietTenant}},
		"a disk that turns slow": {slowing, 3 * time.Second, 5 * time.Second, []tenant{busy("a", 64), quietTenant}},
		"an erratic disk":        {erratic, 0, time.Minute, []tenant{busy("a", 24), quietTenant}},
	} {
		for seed := range uint64(2) {
			auto, unlimited := q.play(t, seed, keyspace.AutoSeats), q.play(t, seed, keyspace.NoLimit)
			if got, without := len(auto[0].delays), len(unlimited[0].delays); got < without*9/10 {
				t.Errorf("%s, seed %d: %d calls, and %d with no limit", name, seed, got, without)
			}
		}
	}
}

func TestWhichGroupsHaveAutomaticSeats(t *testing.T) {
	cluster := keyspace.Rule{Name: "all", Kubernetes: &keyspace.Kubernetes{Per: keyspace.PerCluster}}
	namespaces := keyspace.Rule{Name: "t", Kubernetes: &keyspace.Kubernetes{}}
	for name, c := range map[string]struct {
		mode  keyspace.Mode
		rules []keyspace.Rule
		key   string
		want  string // the seats taken in t/a and in all
	}{
		"the innermost":            {keyspace.Hard, []keyspace.Rule{allRule, tenantRule}, "/t/a/k", "1 0"},
		"the only one":             {keyspace.Hard, []keyspace.Rule{allRule, tenantRule}, "/t/k", "0 1"},
		"an outer one that asks":   {keyspace.Hard, []keyspace.Rule{withSeats(allRule, keyspace.AutoSeats), tenantRule}, "/t/a/k", "1 1"},
		"none that is unlimited":   {keyspace.Hard, []keyspace.Rule{allRule, withSeats(tenantRule, keyspace.NoLimit)}, "/t/a/k", "0 0"},
		"none in warn mode":        {keyspace.Warn, []keyspace.Rule{allRule, withSeats(tenantRule, keyspace.AutoSeats)}, "/t/a/k", "0 0"},
		"a namespace":              {keyspace.Hard, []keyspace.Rule{cluster, namespaces}, "/registry/pods/a/p", "1 0"},
		"none for a lease":         {keyspace.Hard, []keyspace.Rule{cluster, namespaces}, "/registry/leases/a/l", "0 0"},
		"a cluster, for its nodes": {keyspace.Hard, []keyspace.Rule{cluster, namespaces}, "/registry/minions/n", "0 1"},
	} {
		r := newWorld(t).addReplica(seated(t, c.mode, c.rules...))
		r.enterCall(judge.Op{Kind: judge.Range, Key: []byte(c.key)})
		if got := fmt.Sprint(r.judge.Seats("t/a").Taken, r.judge.Seats("all").Taken); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestAGroupRestsOnlyAfterAReplayThatMadeOthersLate(t *testing.T) {
	r := newWorld(t).addReplica(seated(t, keyspace.Hard, tenantRule))
	pass := func(d time.Duration) {
		r.now = r.now.Add(d)
		r.judge.SetTime(r.now)
		r.judge.Tick()
	}
	replay := func(tenant string) *judge.Call {
		c := new(judge.NewCall(r.judge.Policy().Rules, new(list("/t/"+tenant)), new(keyspace.Matches)))
		c.Replay = true
		return c
	}
	for _, c := range []struct{ delay, rest time.Duration }{{ms, 0}, {5 * ms, 0}, {200 * ms, 2 * time.Second}} {
		first := replay("loud")
		r.judge.Enter(first)
		put, _ := r.enterCall(judge.Op{Kind: judge.Put, Key: []byte("/t/quiet/k")})
		pass(c.delay)
		r.judge.Answered(put)
		r.judge.Leave(put)
		r.judge.Leave(first)
		pass(0)
		if loud, other := r.judge.Rest(replay("loud")), r.judge.Rest(replay("other")); loud != c.rest || other != 0 {
			t.Errorf("after a delay of %s, the group rests %s and another %s", c.delay, loud, other)
		}
	}
}
