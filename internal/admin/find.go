package admin

import (
	"bytes"
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"

	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/nap"
)

// find names the groups that hold a key with some prefix. It adds those in which
// the prefix itself would lie as a key, so that a tenant with no keys is found too.
func (h *Handler) find(ctx context.Context, query url.Values) (answer api.Found, _ *failure) {
	prefix := []byte(query.Get("prefix"))
	if len(prefix) == 0 {
		return answer, fail(http.StatusBadRequest, "parameter prefix is required")
	}
	if _, failed := h.awaitLedger(ctx, query); failed != nil {
		return answer, failed
	}
	rules, names := h.enforcer.Policy().Rules, map[string]bool{}
	var buf keyspace.Matches
	add := func(key []byte) (grouped bool) {
		matches := rules.Match(key, &buf)
		for _, m := range matches {
			if !names[string(m.Group)] { // a lookup does not allocate
				names[string(m.Group)] = true
			}
		}
		return len(matches) > 0
	}
	add(prefix)
	failed := h.walks.do(ctx, func() *failure {
		index, _ := h.enforcer.Snapshot()
		if index == nil {
			return fail(http.StatusServiceUnavailable, "the ledger is not built yet")
		}
		var worker nap.Worker
		for key := range index.Range(prefix, nil) {
			// A search box gives up on a request with every letter that is typed.
			if worker.Step(); !bytes.HasPrefix(key, prefix) || ctx.Err() != nil {
				break
			}
			if !add(key) {
				names[string(rules.PseudoGroup(key, &buf).Group)] = true
			}
		}
		return nil
	})
	answer.Groups = slices.AppendSeq([]string{}, maps.Keys(names))
	slices.Sort(answer.Groups)
	return answer, failed
}
