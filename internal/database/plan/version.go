package plan

import (
	"fmt"
	"slices"
)

// Version is a release of etcd, such as "3.6.4".
type Version string

// Before reports whether v is older than the given release. One that cannot be
// read counts as the oldest.
func (v Version) Before(major, minor, patch int) bool {
	parts := make([]int, 3)
	_, err := fmt.Sscanf(string(v), "%d.%d.%d", &parts[0], &parts[1], &parts[2])
	return err != nil || slices.Compare(parts, []int{major, minor, patch}) < 0
}
