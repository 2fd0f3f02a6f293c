package follower

import (
	"unique"

	"golang.org/x/time/rate"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/protowalk"
)

// jsonReads bounds the objects whose manager is looked for in JSON. That takes a
// pass over their metadata, where protobuf takes a few jumps.
var jsonReads = rate.NewLimiter(200, 1000)

// readManager completes the put of a Kubernetes object from its encoded KeyValue.
func (r *reply) readManager(c *accounting.Change, keyValue []byte) {
	const value = 5 // field number
	for f := range protowalk.Fields(keyValue, &r.malformed) {
		if f.Number != value || len(f.Bytes) == 0 {
			continue
		}
		if f.Bytes[0] == '{' {
			if c.Sampling = accounting.Sampled; !jsonReads.Allow() {
				c.Sampling = accounting.Skipped
				continue
			}
		}
		c.Manager = unique.Make(string(keyspace.Manager(f.Bytes))).Value()
	}
}
