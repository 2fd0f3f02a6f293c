package keyspace

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Escape percent-encodes '%' and every byte that is not printable UTF-8.
func Escape(key []byte) string {
	return string(appendEscaped(make([]byte, 0, len(key)), key))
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
