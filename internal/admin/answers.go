package admin

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const defaultTop = 10

func flagIn(query url.Values, name string) (bool, *failure) {
	set, err := strconv.ParseBool(query.Get(name))
	if err != nil && query.Has(name) {
		return false, fail(http.StatusBadRequest, "%s is %q: want true or false", name, query.Get(name))
	}
	return set, nil
}

// awaitLedger makes sure there are figures to give, current ones if the request asks for that.
func (h *Handler) awaitLedger(ctx context.Context, query url.Values) (bool, *failure) {
	consistent, failed := flagIn(query, "consistent")
	if failed != nil {
		return false, failed
	}
	if consistent {
		if err := h.enforcer.CatchUp(ctx); err != nil {
			return false, fail(http.StatusServiceUnavailable, "%s", strings.ReplaceAll(err.Error(), "\n", "; "))
		}
	}
	// Zeros from a ledger that has read nothing would pass for an empty etcd.
	if health := h.enforcer.Health(); health.Revision == 0 {
		return false, fail(http.StatusServiceUnavailable, "%s", withCause("the ledger is not built yet", health.Cause))
	}
	return consistent, nil
}

func (h *Handler) usage(ctx context.Context, query url.Values) (answer packed, _ *failure) {
	consistent, failed := h.awaitLedger(ctx, query)
	if failed != nil {
		return nil, failed
	}
	h.freshenDatabase(ctx, consistent)
	failed = h.reports.do(ctx, func() *failure {
		usage, failed := h.report(query)
		answer = pack(usage)
		return failed
	})
	return answer, failed
}

// report takes memory for every group, so it runs in a turn.
func (h *Handler) report(query url.Values) (api.Usage, *failure) {
	period, badPeriod := periodIn(query, defaultPeriod)
	sparklines, badFlag := flagIn(query, "sparklines")
	if failed := cmp.Or(badPeriod, badFlag); failed != nil {
		return api.Usage{}, failed
	}
	name, report, health := groupIn(query), h.enforcer.Usage(), h.enforcer.Health()
	dropIdle(&report, period, name)
	usage := newProxyUsage(report, h.enforcer.Policy())
	if usage.IdleOverrides = h.enforcer.Policy().IdleOverrides(); h.problems != nil {
		usage.Problems = h.problems()
	}
	usage.Reclaim = newReclaim(h.reclaiming)
	if usage.Stale = health.Stale; health.Stale {
		usage.StaleCause, usage.EtcdUnreachable = problem(health.Cause), !health.EtcdAnswers
	}
	if name != "" && !h.narrow(&usage, name) {
		return api.Usage{}, noGroup(name)
	}
	h.addTrends(&usage, period, sparklines)
	h.addRates(&usage, period)
	return usage, nil
}

func groupIn(query url.Values) string {
	name := query.Get("group")
	return cmp.Or(strings.TrimSuffix(name, "/"), name)
}

// narrow keeps the named group and those below it, and reports whether there are any.
func (h *Handler) narrow(usage *api.Usage, name string) bool {
	outside := func(g api.Group) bool { return g.Name != name && !strings.HasPrefix(g.Name, name+"/") }
	usage.Groups, usage.EmptyGroups = slices.DeleteFunc(usage.Groups, outside), slices.DeleteFunc(usage.EmptyGroups, outside)
	usage.PseudoGroups = slices.DeleteFunc(usage.PseudoGroups, outside)
	report, resources, _ := h.enforcer.Group(name)
	if len(usage.Groups) > 0 && usage.Groups[0].Name == name {
		for _, r := range resources {
			usage.Groups[0].Resources = append(usage.Groups[0].Resources, api.Part{Name: keyspace.Escape([]byte(r.Name)), Amount: api.Amount(r.Usage)})
		}
		for _, n := range h.enforcer.Namespaces(name) {
			usage.Groups[0].Namespaces = append(usage.Groups[0].Namespaces, api.Part{Name: n.Name, Amount: api.Amount(n.Usage)})
		}
	}
	if len(usage.Groups)+len(usage.EmptyGroups)+len(usage.PseudoGroups) > 0 {
		return true
	}
	// A limit that was set ahead of a tenant's first write can be confirmed.
	policy := h.enforcer.Policy()
	if _, stored := policy.Stored[name]; !stored || !policy.Rules.Makes(name) {
		return false
	}
	usage.EmptyGroups = []api.Group{NewGroup(report)}
	return true
}

func noGroup(name string) *failure {
	return fail(http.StatusNotFound, "no group %q: a name looks like RULE or RULE/VALUE, and a group of the second kind exists while it holds a key or history", keyspace.Shorten(name))
}

func (h *Handler) top(ctx context.Context, query url.Values) (api.Top, *failure) {
	group, limit := groupIn(query), defaultTop
	if query.Has("limit") {
		var err error
		if limit, err = strconv.Atoi(query.Get("limit")); err != nil || limit < 1 || limit > api.MaxTop {
			return api.Top{}, fail(http.StatusBadRequest, "limit is %q: want a number from 1 to %d", query.Get("limit"), api.MaxTop)
		}
	}
	if _, failed := h.awaitLedger(ctx, query); failed != nil {
		return api.Top{}, failed
	}
	top := api.Top{Largest: []api.KeySize{}, Hottest: []api.KeyWrites{}}
	failed := h.walks.do(ctx, func() *failure {
		scope, groups := group, []string{group}
		if _, _, exists := h.enforcer.Group(group); !exists && group != "" {
			usage := newProxyUsage(h.enforcer.Usage(), h.enforcer.Policy())
			if !h.narrow(&usage, group) {
				return noGroup(group)
			}
			scope = group + "/"
			groups = nil
			for _, g := range slices.Concat(usage.Groups, usage.EmptyGroups, usage.PseudoGroups) {
				groups = append(groups, g.Name)
			}
		}
		for _, k := range h.enforcer.Largest(scope, limit) {
			key := keyspace.Escape(k.Key)
			top.Largest = append(top.Largest, api.KeySize{Key: key, ShortKey: shortened(key), Bytes: k.Size})
		}
		recorder := h.enforcer.Activity()
		for _, k := range recorder.Hottest(limit, groups...) {
			key := keyspace.Escape(k.Key)
			top.Hottest = append(top.Hottest, api.KeyWrites{Key: key, ShortKey: shortened(key), Writes: k.Writes, WrittenBytes: k.Bytes, Estimate: k.Estimate})
		}
		now := time.Now()
		top.RunningSeconds = seconds(now.Sub(h.started))
		if top.Writers = newWriters(recorder.Writers(now, limit, groups...)); group == "" {
			top.Leases = newWriters(recorder.Grantees(now, limit))
		}
		for _, name := range groups {
			top.WrittenBytes += recorder.Written(name)
		}
		return nil
	})
	return top, failed
}

func (h *Handler) explain(ctx context.Context, query url.Values) (api.Explanation, *failure) {
	key := []byte(query.Get("key"))
	if len(key) == 0 {
		return api.Explanation{}, fail(http.StatusBadRequest, "parameter key is required")
	}
	if _, failed := h.awaitLedger(ctx, query); failed != nil {
		return api.Explanation{}, failed
	}
	entry, exists, groups := h.enforcer.Explain(key)
	answer := api.Explanation{Key: keyspace.Escape(key), Groups: make([]api.Group, len(groups))}
	answer.NamespaceLabels = api.NewLabels(h.enforcer.Policy().Rules, key)
	answer.HeldBack = newHeldBack(h.enforcer.HeldBack(key))
	if exists {
		answer.Stored = &api.Stored{Bytes: entry.Size, ModRevision: entry.ModRevision, Terminating: entry.Terminating}
	}
	for i, g := range groups {
		answer.Groups[i] = NewGroup(g)
	}
	return answer, nil
}

func (h *Handler) rules(context.Context, url.Values) (api.Rules, *failure) {
	return api.NewRules(h.enforcer.Policy()), nil
}
