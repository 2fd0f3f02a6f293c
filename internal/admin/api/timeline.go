package api

// Timeline is the answer of /api/v1/timeline.
type Timeline struct {
	Group string `json:"group"` // empty for all keys
	// Points are oldest first and unevenly spaced. The first is the start of the
	// period and the last is now. Each holds until the next.
	Points []Point `json:"points"`
}

// Point is a group at one moment.
type Point struct {
	Time         int64  `json:"time"` // Unix seconds
	Bytes        int64  `json:"bytes"`
	PeakBytes    int64  `json:"peak_bytes"` // the most since the point before
	HistoryBytes int64  `json:"history_bytes"`
	WrittenBytes uint64 `json:"written_bytes"` // a running total
	// FileBytes and InUseBytes describe etcd's file, in the timeline of all keys.
	FileBytes  int64 `json:"file_bytes,omitempty"`
	InUseBytes int64 `json:"in_use_bytes,omitempty"`
}
