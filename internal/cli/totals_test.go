package cli

import (
	"strings"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/admin/api"
)

func TestOnlyAFileThatIsFullOfFreePagesPointsToReclaim(t *testing.T) {
	const hint = `Free pages:     77MiB, which etcd can use again; "quotaproxy reclaim" shrinks the file`
	for inUse, want := range map[int64]bool{10 << 20: true, 85 << 20: false} {
		db := api.Database{File: api.File{Bytes: 87 << 20, InUseBytes: &inUse, QuotaBytes: new(int64(100 << 20))}}
		db.ReclaimableBytes = db.Reclaimable()
		var text strings.Builder
		writeTotals(&text, api.Usage{Database: &db})
		if strings.Contains(text.String(), hint) != want || strings.Contains(text.String(), "reclaim") != want {
			t.Errorf("with %d bytes in use:\n%s", inUse, &text)
		}
	}
}
