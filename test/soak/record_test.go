package soak

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
)

// limit is max_bytes of each hard group.
const limit = 20_000

// Each proxy carries all the writes of one hard group. The third is in warn
// mode, and is written directly.
const (
	steadyGroup  = "steady"
	crashedGroup = "crashed"
	directGroup  = "direct"
)

type amount struct{ bytes, keys int64 }

// record is etcd's own account of a round. It shares no code with the ledger.
type record struct {
	revision int64
	sizes    map[string]int64
	groups   map[string]amount
	written  map[stamp][]time.Duration
	peak     int64 // of any hard group
	overshot error
}

func newRecord(revision int64, kvs []*mvccpb.KeyValue) *record {
	r := &record{revision: revision, sizes: map[string]int64{}, groups: map[string]amount{}, written: map[stamp][]time.Duration{}}
	for _, kv := range kvs {
		r.resize(string(kv.Key), int64(len(kv.Key)+len(kv.Value)))
	}
	return r
}

// add takes whole revisions from a watch, which showed them at the given moment.
func (r *record) add(events []*mvccpb.Event, at time.Duration) {
	for i, event := range events {
		size := 0
		if event.Type == mvccpb.PUT {
			size = len(event.Kv.Key) + len(event.Kv.Value)
			s := stampOf(event.Kv.Value)
			r.written[s] = append(r.written[s], at)
		}
		r.resize(string(event.Kv.Key), int64(size))
		if r.revision = event.Kv.ModRevision; i+1 < len(events) && events[i+1].Kv.ModRevision == r.revision {
			continue
		}
		for _, name := range []string{steadyGroup, crashedGroup} {
			used := r.groups[name].bytes
			if r.peak = max(r.peak, used); used > limit && r.overshot == nil {
				r.overshot = fmt.Errorf("at revision %d the group %s is %d bytes past its limit", r.revision, name, used-limit)
			}
		}
	}
}

func (r *record) resize(key string, size int64) {
	name, _, _ := strings.Cut(key, "/")
	group := r.groups[name]
	if old, had := r.sizes[key]; had {
		group = amount{group.bytes - old, group.keys - 1}
		delete(r.sizes, key)
	}
	if size > 0 {
		group = amount{group.bytes + size, group.keys + 1}
		r.sizes[key] = size
	}
	r.groups[name] = group
}

// A value is its stamp, then spaces. The stamp alone decides how many.
func (s stamp) value() string {
	return fmt.Sprintf("%-*d", 20+uint64(s)*0x9e3779b97f4a7c15>>32%1500, s)
}

// stampOf returns -1 for a value that no write made.
func stampOf(value []byte) stamp {
	n, err := strconv.ParseInt(string(bytes.TrimRight(value, " ")), 10, 64)
	if err != nil || stamp(n).value() != string(value) {
		return -1
	}
	return stamp(n)
}
