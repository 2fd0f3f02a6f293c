package admin

import (
	"time"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/activity"
	"github.com/quotaproxy/quotaproxy/internal/admin/api"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func newWriters(recent []activity.WriterWrites) (writers []api.Writer) {
	for _, w := range recent {
		var id accounting.Identity
		elsewhere := w.Client == accounting.Client{}
		if !elsewhere {
			id = w.Client.Value()
		}
		writers = append(writers, api.Writer{
			Elsewhere: elsewhere, Address: id.Address, Certificate: id.Certificate, User: id.User, Manager: keyspace.Escape([]byte(w.Manager)),
			Writes: w.Writes, WrittenBytes: w.Bytes, SecondsAgo: int64(max(time.Since(w.Last), 0).Seconds()), Estimate: w.Estimate,
		})
	}
	return writers
}
