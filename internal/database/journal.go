package database

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.uber.org/zap"

	"github.com/quotaproxy/quotaproxy/internal/database/plan"
)

// Journal tells what automatic reclaiming does, and why it does not: in the log,
// in the metrics, and to whoever asks for its State.
type Journal struct {
	log     *zap.Logger
	states  *prometheus.GaugeVec
	auto    prometheus.Gauge
	blocked prometheus.Gauge
	actions *prometheus.CounterVec

	mu     sync.Mutex
	state  State
	logged plan.Step // the last wait
}

// State is what automatic reclaiming is at. It is zero while that is off.
type State struct {
	Name    string // the action under way, or the reason for waiting
	Detail  string
	Blocked bool
	Keep    time.Duration
	// Deeds has the last of each action on each member, oldest first.
	Deeds []Deed
}

// NewJournal registers the metrics.
func NewJournal(log *zap.Logger, registerer prometheus.Registerer) *Journal {
	factory := promauto.With(registerer)
	j := &Journal{
		log: log,
		states: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "quotaproxy_reclaim_state", Help: "1 for what automatic reclaiming is doing, or why it is not. There is no series while it is off.",
		}, []string{"state"}),
		auto: factory.NewGauge(prometheus.GaugeOpts{Name: "quotaproxy_reclaim_auto", Help: "1 while database.reclaim.auto is in force."}),
		blocked: factory.NewGauge(prometheus.GaugeOpts{
			Name: "quotaproxy_reclaim_blocked", Help: "1 while automatic reclaiming cannot do what etcd needs, or will need.",
		}),
		actions: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "quotaproxy_reclaim_actions_total", Help: "What automatic reclaiming has done on this replica.",
		}, []string{"action", "result"}),
	}
	for _, action := range []plan.Action{plan.Compact, plan.HandOver, plan.Defragment, plan.Disarm} {
		j.actions.WithLabelValues(string(action), "success")
		j.actions.WithLabelValues(string(action), "failure")
	}
	return j
}

// State returns the present state.
func (j *Journal) State() State {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.state
}

func (j *Journal) off() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.state, j.logged = State{}, plan.Step{}
	j.states.Reset()
	j.auto.Set(0)
	j.blocked.Set(0)
}

var underWay = map[plan.Action]string{
	plan.Compact: "compacting etcd", plan.HandOver: "moving the leadership off member ",
	plan.Defragment: "defragmenting member ", plan.Disarm: "disarming the NOSPACE alarm",
}

// shown counts settling as compacting, which it is the end of.
func shown(a plan.Action) plan.Action {
	if a == plan.Settle {
		return plan.Compact
	}
	return a
}

func (j *Journal) begin(step plan.Step, keep time.Duration) {
	j.mu.Lock()
	defer j.mu.Unlock()
	action := shown(step.Action)
	name, detail := cmp.Or(string(step.Reason), string(action)), cmp.Or(step.Detail, underWay[action]+step.Member.Printable())
	if j.states.WithLabelValues(name).Set(1); name != j.state.Name {
		j.states.DeleteLabelValues(j.state.Name)
	}
	// A compaction that frees too little does not end the trouble, so only a wait says.
	if step.Action == plan.Wait {
		j.state.Blocked = step.Blocked
	}
	j.state.Name, j.state.Detail, j.state.Keep = name, detail, keep
	level, blocked := zap.InfoLevel, 0.0
	if j.state.Blocked {
		level, blocked = zap.WarnLevel, 1
	}
	j.auto.Set(1)
	j.blocked.Set(blocked)

	switch last := j.logged; {
	case step.Action == plan.Defragment:
		j.log.Info("reclaim is defragmenting a member", zap.String("member", step.Member.Printable()))
	case step.Action == plan.Wait && (step.Reason != last.Reason || step.Blocked != last.Blocked || step.Passing() && step.Member.ID != last.Member.ID):
		j.logged = step
		j.log.Log(level, "reclaim is waiting", zap.String("reason", name), zap.String("detail", detail))
	}
}

func (j *Journal) record(deed Deed) {
	j.mu.Lock()
	defer j.mu.Unlock()
	deed.Action = shown(deed.Action)
	replaced := func(old Deed) bool { return old.Action == deed.Action && old.Member.Name == deed.Member.Name }
	j.state.Deeds = append(slices.DeleteFunc(slices.Clone(j.state.Deeds), replaced), deed)
	level, message, result := zap.InfoLevel, "reclaim has acted", "success"
	if deed.Err != nil {
		level, message, result = zap.ErrorLevel, "reclaim has failed", "failure"
	}
	j.actions.WithLabelValues(string(deed.Action), result).Inc()
	j.log.Log(level, message, zap.String("action", string(deed.Action)), zap.Stringer("detail", deed))
}
