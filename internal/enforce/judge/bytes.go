package judge

import "github.com/quotaproxy/quotaproxy/internal/keyspace"

// maxBytes limits the sum of the sizes of a group's keys.
var maxBytes = &space{
	setting: "max_bytes",
	of:      func(u usage) int64 { return u.Bytes },
	limit:   func(l *keyspace.Limits) int64 { return l.MaxBytes },
	reserve: func(l *keyspace.Limits, thirds int64) int64 { return l.Reserve/3*thirds + l.Reserve%3*thirds/3 },
	step:    keyspace.MaxReserveCreate,
	format:  keyspace.FormatSize,
	remedy:  "delete or shrink",
}
