package keyspace

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Escape percent-encodes '%' and every byte that is not printable UTF-8.
func Escape(key []byte) string {
	return string(appendEscaped(make([]byte, 0, len(key)), key))
}

// MaxShown is the most bytes of a name that a label, log, error or table shows.
const MaxShown = 512

// Shorten returns an escaped key or group name whole if it has at most MaxShown
// bytes. Of a longer one it keeps the start and the end, and puts a hash of the
// whole between them. The hash is one that a tenant cannot make collide, since
// two series with the same label would fail a scrape. Nor can a short name pose
// as a cut one: Escape never writes the "%[" that opens the hash.
func Shorten(name string) string {
	if len(name) <= MaxShown {
		return name
	}
	const start, end = 128, 32
	sum := sha256.Sum256([]byte(name))
	// The cuts may fall within a character.
	return strings.ToValidUTF8(fmt.Sprintf("%s%%[%x]%s", name[:start], sum[:16], name[len(name)-end:]), "")
}

func appendEscaped(dst, src []byte) []byte {
	const hex = "0123456789ABCDEF"
	copied := 0
	for i := 0; i < len(src); {
		if c := src[i]; c >= ' ' && c <= '~' && c != '%' {
			i++
			continue
		}
		r, n := utf8.DecodeRune(src[i:])
		if n == 1 || !unicode.IsPrint(r) {
			dst = append(dst, src[copied:i]...)
			for _, c := range src[i : i+n] {
				dst = append(dst, '%', hex[c>>4], hex[c&0xf])
			}
			copied = i + n
		}
		i += n
	}
	return append(dst, src[copied:]...)
}

// FormatSize prints n bytes for people, to one decimal: "512B", "1.5KiB".
func FormatSize(n int64) string {
	if -1024 < n && n < 1024 {
		return strconv.FormatInt(n, 10) + "B"
	}
	const units = "KMGTPE"
	size, unit := float64(n)/1024, 0
	// From 1023.95 up, rounding would print "1024KiB".
	for size >= 1023.95 || size <= -1023.95 {
		size /= 1024
		unit++
	}
	return strings.TrimSuffix(strconv.FormatFloat(size, 'f', 1, 64), ".0") + units[unit:unit+1] + "iB"
}
