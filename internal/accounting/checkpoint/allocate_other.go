//go:build !linux

package checkpoint

import "os"

// allocate does nothing, which leaves only the check for room.
func allocate(*os.File, int64) error { return nil }
