package keyspace

// Like those for JSON, the functions here return the data from a later
// position on, or nil. The format is RFC 8949's.

// CBOR's major types.
const (
	cborBytes = 2
	cborText  = 3
	cborArray = 4
	cborMap   = 5
	cborTag   = 6
)

const (
	cborBreak      = 0xff  // ends an item of indefinite length
	cborIndefinite = -1    // the length of such an item
	cborMaxDepth   = 10000 // as deep as Kubernetes' JSON decoder goes
)

func terminatingCBOR(value []byte) bool {
	major, _, rest := cborHead(cborMember(cborMember(value, "metadata"), "deletionTimestamp"))
	if rest == nil || major != cborBytes && major != cborText && major != cborTag {
		return false
	}
	rest = skipCBOR(value, 0)
	return rest != nil && len(rest) == 0
}

// cborHead reads an item's type and, for a string, array or map, its length,
// which is never more than the data that is left.
func cborHead(data []byte) (major byte, length int, rest []byte) {
	if len(data) == 0 {
		return 0, 0, nil
	}
	major, info, rest := data[0]>>5, data[0]&0x1f, data[1:]
	sized := cborBytes <= major && major <= cborMap
	argument := uint64(info)
	switch {
	case info == 31 && sized:
		return major, cborIndefinite, rest
	case info > 27:
		return 0, 0, nil
	case info >= 24:
		width := 1 << (info - 24)
		if len(rest) < width {
			return 0, 0, nil
		}
		argument = 0
		for _, b := range rest[:width] {
			argument = argument<<8 | uint64(b)
		}
		rest = rest[width:]
	}
	if !sized {
		return major, 0, rest
	}
	if argument > uint64(len(rest)) {
		return 0, 0, nil
	}
	return major, int(argument), rest
}

// cborMember moves to the value of the named member of the map at data.
// Kubernetes writes names as byte strings, other encoders as text.
func cborMember(data []byte, name string) []byte {
	major, members, data := cborHead(data)
	if major != cborMap {
		return nil
	}
	for ; members != 0 && data != nil; members-- {
		major, n, key := cborHead(data)
		if (major == cborBytes || major == cborText) && n == len(name) && string(key[:n]) == name {
			return key[n:]
		}
		data = skipCBOR(skipCBOR(data, 0), 0)
	}
	return nil
}

// skipCBOR moves past one item.
func skipCBOR(data []byte, depth int) []byte {
	major, n, data := cborHead(data)
	switch {
	case data == nil || depth > cborMaxDepth:
		return nil
	case n == cborIndefinite:
		for len(data) > 0 && data[0] != cborBreak {
			data = skipCBOR(data, depth+1)
		}
		if len(data) == 0 {
			return nil
		}
		return data[1:]
	case major == cborBytes || major == cborText:
		return data[n:]
	case major == cborMap:
		n *= 2
	case major == cborTag:
		n = 1
	}
	for ; n > 0 && data != nil; n-- {
		data = skipCBOR(data, depth+1)
	}
	return data
}
