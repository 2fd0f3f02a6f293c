package judge_test

import (
	"maps"
	"slices"
	"strings"
)

// This file is etcd as the tests imagine it. It uses nothing of the product, so
// that a mistake there cannot be repeated here.

type version struct {
	size, revision              int64
	terminating, leased, object bool
}

type keys map[string]version

// under returns the bytes and the number of the keys with a prefix.
func (k keys) under(prefix string) (bytes, count int64) {
	for key, v := range k {
		if strings.HasPrefix(key, prefix) {
			bytes, count = bytes+v.size, count+1
		}
	}
	return bytes, count
}

// op is a put if it has a size, a nested Txn if it has sides, and else a delete.
type op struct {
	key, end    string // end is "" for one key, and "\x00" for all that follow
	size        int64
	terminating bool
	leased      bool
	object      bool // its value is one of kube-apiserver's
	keepsValue  bool
	sides       [][]op
}

type txn struct {
	blocking bool
	guards   map[string]int64 // the revision at which each key must have been written
	branches [2][]op          // then, else
}

// run applies ops to k, and returns the keys that they changed, in order.
func (k keys) run(ops []op, revision int64, side func() int) (events []event) {
	for _, o := range ops {
		switch {
		case o.sides != nil:
			events = append(events, k.run(o.sides[side()], revision, side)...)
		case o.size > 0:
			if o.keepsValue {
				o.size = k[o.key].size
			}
			k[o.key] = version{o.size, revision, o.terminating, o.leased, o.object}
			events = append(events, event{o.key, k[o.key]})
		default:
			for _, key := range slices.Sorted(maps.Keys(k)) {
				if key == o.key || key > o.key && (key < o.end || o.end == "\x00") {
					delete(k, key)
					events = append(events, event{key, version{revision: revision}})
				}
			}
		}
	}
	return events
}

// event is a put, or a delete if the size is 0.
type event struct {
	key string
	version
}

// etcd remembers every revision.
type etcd struct {
	states []keys
	events [][]event
}

func newEtcd() *etcd { return &etcd{states: []keys{{}, {}}, events: make([][]event, 2)} }

func (e *etcd) head() int64 { return int64(len(e.states) - 1) }
func (e *etcd) now() keys   { return e.states[e.head()] }

// pick returns the branch that t's compares choose.
func (e *etcd) pick(t txn) int {
	for key, revision := range t.guards {
		if e.now()[key].revision != revision {
			return 1
		}
	}
	return 0
}

// commit applies ops as one revision, if they change anything.
func (e *etcd) commit(ops []op, side func() int) {
	next := maps.Clone(e.now())
	if events := next.run(ops, e.head()+1, side); len(events) > 0 {
		e.states, e.events = append(e.states, next), append(e.events, events)
	}
}

// putsOf returns every put in ops, nested ones too.
func putsOf(ops []op) (puts []op) {
	for _, o := range ops {
		if o.size > 0 {
			puts = append(puts, o)
		}
		for _, side := range o.sides {
			puts = append(puts, putsOf(side)...)
		}
	}
	return puts
}
