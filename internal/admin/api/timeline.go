package api

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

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
	Keys         int64  `json:"keys"`
	PeakBytes    int64  `json:"peak_bytes"` // the most since the point before
	HistoryBytes int64  `json:"history_bytes"`
	WrittenBytes uint64 `json:"written_bytes"` // a running total
	// FileBytes and InUseBytes describe etcd's file, in the timeline of all keys.
	FileBytes  int64 `json:"file_bytes,omitempty"`
	InUseBytes int64 `json:"in_use_bytes,omitempty"`
}

// MaxPeriod is how far back a proxy remembers.
const MaxPeriod = 7 * 24 * time.Hour

// ParsePeriod reads a duration such as 90s or 12h, or a number of days such as 7d.
func ParsePeriod(text string) (time.Duration, error) {
	period, err := time.ParseDuration(text)
	if number, inDays := strings.CutSuffix(text, "d"); inDays {
		var days float64
		days, err = strconv.ParseFloat(number, 64)
		if days > 0 && days <= 7 {
			period = time.Duration(days * float64(24*time.Hour))
		}
	}
	if err != nil || period < time.Second || period > MaxPeriod {
		return 0, fmt.Errorf("%.40q is not a period from 1s to 7d, such as 15m, 12h or 2d", text)
	}
	return period, nil
}
