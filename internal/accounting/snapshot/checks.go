package snapshot

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"os"

	"go.etcd.io/bbolt"
)

// bbolt's file layout, which is in the byte order of the machine.
const (
	// A page starts with its id (8 bytes), kind (2), number of entries (2) and
	// overflow (4). The first page goes on with the magic number (4), the
	// version (4) and the size of a page (4).
	pageHeaderBytes = 16
	boltMagic       = 0xED0CDAED
	branchPage      = 1
	leafPage        = 2
	// An entry of a branch page ends with the id of its child (8 bytes).
	branchEntryBytes = 16
	// An empty database has this many pages.
	minPages = 4
)

// checkHeader tells a file of another kind from a database that is cut short,
// which bbolt does not.
func checkHeader(file *os.File, size int64) error {
	if size == 0 {
		return fmt.Errorf("%w: it is empty", ErrNotSnapshot)
	}
	var header [pageHeaderBytes + 12]byte
	if _, err := file.ReadAt(header[:min(size, int64(len(header)))], 0); err != nil {
		return err
	}
	switch {
	case bytes.HasPrefix(header[:], []byte{0x1f, 0x8b}):
		return fmt.Errorf("%w: it is compressed with gzip, so unpack it first", ErrNotSnapshot)
	case binary.NativeEndian.Uint32(header[pageHeaderBytes:]) != boltMagic:
		return ErrNotSnapshot
	case size < int64(len(header)) || size < minPages*int64(binary.NativeEndian.Uint32(header[pageHeaderBytes+8:])):
		return fmt.Errorf("%w: it has only %d bytes", ErrCutShort, size)
	}
	return nil
}

// checkDigest verifies the SHA-256 that ends a snapshot. A member's own file
// has none, and is a whole number of sectors.
func checkDigest(file *os.File, size int64) error {
	const sector = 512
	if size%sector == 0 {
		return nil
	}
	if size%sector != sha256.Size {
		return fmt.Errorf("%w: it does not end with a whole checksum", ErrCutShort)
	}
	digest, want := sha256.New(), make([]byte, sha256.Size)
	if _, err := io.Copy(digest, io.NewSectionReader(file, 0, size-sha256.Size)); err != nil {
		return err
	}
	if _, err := file.ReadAt(want, size-sha256.Size); err != nil {
		return err
	}
	if !bytes.Equal(digest.Sum(nil), want) {
		return fmt.Errorf("%w: it fails its checksum", ErrCorrupt)
	}
	return nil
}

// pages reads a database's pages without bbolt.
type pages struct {
	file        *os.File
	size, count int64
}

// countEntries counts a bucket's entries, or gives 0 for one too small to have
// a page. It also proves that the pages form a tree. A copy taken while etcd
// ran may have a loop, which bbolt would follow until memory ran out.
func (p *pages) countEntries(bucket *bbolt.Bucket) (int64, error) {
	var entries int64
	var pending []uint64
	if root := uint64(bucket.Root()); root != 0 {
		pending = append(pending, root)
	}
	seen := make([]bool, p.count)
	var header [pageHeaderBytes]byte
	for len(pending) > 0 {
		id := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if id >= uint64(p.count) || seen[id] {
			return 0, fmt.Errorf("%w: page %d is out of place", ErrCorrupt, id)
		}
		seen[id] = true
		offset := int64(id) * p.size
		if _, err := p.file.ReadAt(header[:], offset); err != nil {
			return 0, err
		}
		kind, n := binary.NativeEndian.Uint16(header[8:]), int(binary.NativeEndian.Uint16(header[10:]))
		if kind == leafPage {
			entries += int64(n)
			continue
		}
		children := make([]byte, n*branchEntryBytes)
		if _, err := p.file.ReadAt(children, offset+pageHeaderBytes); err != nil || kind != branchPage || n == 0 {
			return 0, fmt.Errorf("%w: page %d is malformed", ErrCorrupt, id)
		}
		for ; len(children) > 0; children = children[branchEntryBytes:] {
			pending = append(pending, binary.NativeEndian.Uint64(children[8:]))
		}
	}
	return entries, nil
}
