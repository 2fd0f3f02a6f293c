// Package etcderr recognises etcd's errors.
package etcderr

import (
	"slices"
	"strings"

	"google.golang.org/grpc/status"
)

// Is reports whether err is, or ends with, one of the known errors, which may be
// in the client's or the server's form.
//
// Only the text tells etcd's errors apart. Many share a code, the Lock and Election
// services pass them all on as Unknown, and a canceled watch gives no code at all.
func Is(err error, known ...error) bool {
	if err == nil {
		return false
	}
	text := err.Error()
	return slices.ContainsFunc(known, func(k error) bool { return strings.HasSuffix(text, status.Convert(k).Message()) })
}
