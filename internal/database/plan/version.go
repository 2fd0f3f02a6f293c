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

const safeVersions = "3.4.38, 3.5.23 or 3.6.5"

// defragmentsSafely is false for the releases in which a defragmentation that
// races a raft snapshot can corrupt the member.
func (v Version) defragmentsSafely() bool {
	switch {
	case v.Before(3, 5, 0):
		return !v.Before(3, 4, 38)
	case v.Before(3, 6, 0):
		return !v.Before(3, 5, 23)
	}
	return !v.Before(3, 6, 5)
}
