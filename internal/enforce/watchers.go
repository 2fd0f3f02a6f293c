package enforce

import (
	"fmt"
	"sync"

	"github.com/quotaproxy/quotaproxy/internal/activity"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// watchers has the watches that are open through this proxy. Its lock goes after
// the judge's, and before that of the loads.
type watchers struct {
	mu      sync.Mutex
	rules   *keyspace.Rules // under which they are counted
	open    map[*Watcher]struct{}
	inGroup map[string]int64 // "" has those that lie in no one group
}

// Watcher is one watch of a client's. Like a range, it belongs to the groups that
// contain all of it.
type Watcher struct {
	// Limited says that the watch may be turned down or delayed, so that the caller's
	// right to it must be checked first.
	Limited bool

	e      *Enforcer
	op     Op       // a Range, whose Size is the history that etcd must go through first
	groups []string // under the lock of watchers, once it is open
	// kube-apiserver tries a refused watch again hundreds of times a second, and
	// serves stale objects while one is late.
	kubernetes bool
}

// NewWatcher describes a watch from a revision, where 0 is the next. It counts once it is open.
func (e *Enforcer) NewWatcher(key, end []byte, from int64) *Watcher {
	policy := e.policy.Load()
	w := &Watcher{e: e, op: Op{Kind: Range, Key: key, End: end}, kubernetes: policy.Rules.IsKubernetes(key)}
	if w.kubernetes {
		return w
	}
	w.op.Size = e.backlog(from)
	for _, group := range w.groupsUnder(policy.Rules) {
		limits := policy.Limits(group)
		w.Limited = w.Limited || limits.Mode == keyspace.Hard && (limits.MaxWatchers != keyspace.NoLimit || w.replays())
	}
	return w
}

func (w *Watcher) groupsUnder(rules *keyspace.Rules) (groups []string) {
	buf := spareMatches.Get().(*keyspace.Matches)
	defer spareMatches.Put(buf)
	for _, m := range rules.MatchSpan(w.op.Key, w.op.End, buf) {
		groups = append(groups, string(m.Group))
	}
	if groups == nil {
		return []string{string(outsider(rules, &w.op, buf))}
	}
	return groups
}

// Open counts the watch, or returns why it is turned down. Close must follow unless it is.
func (w *Watcher) Open() error {
	all, policy := w.e.lockWatchers()
	defer all.mu.Unlock()
	w.groups = w.groupsUnder(all.rules)
	var warned []string
	for _, group := range w.groups {
		switch limits := policy.Limits(group); {
		case w.kubernetes || limits.MaxWatchers == keyspace.NoLimit || all.inGroup[group] < limits.MaxWatchers:
		case limits.Mode == keyspace.Warn:
			warned = append(warned, group)
		default:
			w.e.loads.Add([]byte(group), activity.Load{RefusedWatches: 1})
			return fmt.Errorf("quotaproxy: quota exceeded for %s: it has %d watches open on this replica, and its max_watchers is %d; cancel some, or ask your administrator for more",
				keyspace.Shorten(group), all.inGroup[group], limits.MaxWatchers)
		}
	}
	for _, group := range warned {
		w.e.loads.Add([]byte(group), activity.Load{RefusedWatches: 1})
	}
	all.open[w] = struct{}{}
	all.count(w, 1)
	return nil
}

// Sent counts a reply as read.
func (w *Watcher) Sent(bytes int) {
	all, _ := w.e.lockWatchers()
	defer all.mu.Unlock()
	for _, group := range w.groups {
		w.e.loads.Add([]byte(group), activity.Load{ReadBytes: uint64(bytes)})
	}
}

// Close ends the watch. w may be nil.
func (w *Watcher) Close() {
	if w == nil {
		return
	}
	all, _ := w.e.lockWatchers()
	defer all.mu.Unlock()
	if _, open := all.open[w]; open {
		delete(all.open, w)
		all.count(w, -1)
	}
}

// lockWatchers first counts the watches again, if the rules have changed.
func (e *Enforcer) lockWatchers() (*watchers, *keyspace.Policy) {
	all := &e.watchers
	all.mu.Lock()
	policy := e.policy.Load()
	if all.rules != policy.Rules {
		all.rules, all.inGroup = policy.Rules, map[string]int64{}
		for w := range all.open {
			w.groups = w.groupsUnder(all.rules)
			all.count(w, 1)
		}
	}
	return all, policy
}

func (all *watchers) count(w *Watcher, n int64) {
	for _, group := range w.groups {
		if all.inGroup[group] += n; all.inGroup[group] == 0 {
			delete(all.inGroup, group)
		}
	}
}

func (e *Enforcer) watchersIn(group string) int64 {
	all, _ := e.lockWatchers()
	defer all.mu.Unlock()
	return all.inGroup[group]
}
