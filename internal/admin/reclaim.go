package admin

import (
	"time"

	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/database"
)

// newReclaim is nil while automatic reclaiming is off.
func newReclaim(journal *database.Journal) *api.Reclaim {
	if journal == nil {
		return nil
	}
	state := journal.State()
	if state.Name == "" {
		return nil
	}
	out := &api.Reclaim{State: state.Name, Detail: state.Detail, Blocked: state.Blocked, KeepSeconds: int64(state.Keep.Seconds())}
	for _, deed := range state.Deeds {
		out.Actions = append(out.Actions, api.ReclaimAction{
			Action: string(deed.Action), Detail: deed.String(), Failed: deed.Err != nil, SecondsAgo: int64(time.Since(deed.At).Seconds()),
		})
	}
	return out
}
