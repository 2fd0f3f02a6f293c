package judge

import "github.com/quotaproxy/quotaproxy/internal/keyspace"

// maxBytes limits the sum of the sizes of a group's keys.
var maxBytes = &space{
	setting: "max_bytes",
	of:      func(u usage) int64 { return u.Bytes },
	limit:   func(l *keyspace.Limits) int64 { return l.MaxBytes },
	reserve: reserveOfBytes,
	step:    keyspace.MaxReserveCreate,
	format:  keyspace.FormatSize,
	remedy:  "delete or shrink",
}

func reserveOfBytes(l *keyspace.Limits, thirds int64, plain bool) int64 {
	whole := l.ObjectReserve
	if plain {
		whole = l.Reserve
	}
	return addCapped(whole/3*(thirds-1), whole/3+whole%3*thirds/3)
}
