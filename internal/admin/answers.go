package admin

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/quotaproxy/quotaproxy/internal/activity"
	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const defaultTop = 10

// awaitLedger makes sure there are figures to give, current ones if the request asks for that.
func (h *Handler) awaitLedger(ctx context.Context, query url.Values) (consistent bool, _ *failure) {
	if query.Has("consistent") {
		var err error
		if consistent, err = strconv.ParseBool(query.Get("consistent")); err != nil {
			return false, fail(http.StatusBadRequest, "consistent is %q: want true or false", query.Get("consistent"))
		}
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
	usage := newProxyUsage(h.enforcer.Usage(), h.enforcer.Policy())
	usage.Stale = h.enforcer.Health().Stale
	if name := groupIn(query); name != "" && !h.narrow(&usage, name) {
		return api.Usage{}, noGroup(name)
	}
	h.addGrowth(&usage)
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
			usage := NewUsage(h.enforcer.Usage(), h.enforcer.Policy())
			if !h.narrow(&usage, group) {
				return noGroup(group)
			}
			scope = group + "/"
			for _, g := range usage.Groups {
				groups = append(groups, g.Name)
			}
		}
		for _, k := range h.enforcer.Largest(scope, limit) {
			top.Largest = append(top.Largest, api.KeySize{Key: keyspace.Escape(k.Key), Bytes: k.Size})
		}
		for _, k := range h.hottest(groups, limit) {
			top.Hottest = append(top.Hottest, api.KeyWrites{Key: keyspace.Escape(k.Key), Writes: k.Writes, WrittenBytes: k.Bytes})
		}
		return nil
	})
	return top, failed
}

// hottest merges the groups' lists. A key that is in several keeps its best lower bound.
func (h *Handler) hottest(groups []string, limit int) []activity.KeyWrites {
	var keys []activity.KeyWrites
	for _, group := range groups {
		keys = append(keys, h.enforcer.Hottest(group, limit)...)
	}
	slices.SortStableFunc(keys, func(a, b activity.KeyWrites) int { return cmp.Compare(b.Bytes, a.Bytes) })
	seen := map[string]bool{}
	keys = slices.DeleteFunc(keys, func(k activity.KeyWrites) bool {
		repeated := seen[string(k.Key)]
		seen[string(k.Key)] = true
		return repeated
	})
	return keys[:min(limit, len(keys))]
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
