package checkpoint

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"math"
	"slices"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// formatVersion is in the head, which has the same layout in every version. Format 2
// is format 1 with recordHistory2 and recordLabels. Format 3 is in a plain file, and
// has recordHistory and recordTightness.
const formatVersion = 3

const (
	headBytes  = 32
	blockBytes = 64 << 10 // of the log, in one write
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// head is stored big-endian, followed by its own CRC-32C.
type head struct {
	Version   uint32
	Length    uint32 // of the log, in bytes; before format 3, in blocks
	Checksum  uint32 // CRC-32C of the log
	Revision  int64
	ClusterID uint64
}

func (h head) encode() []byte {
	b, _ := binary.Append(nil, binary.BigEndian, h) // fails only for a type of no fixed size
	return binary.BigEndian.AppendUint32(b, crc32.Checksum(b, castagnoli))
}

func decodeHead(b []byte) (head, error) {
	var h head
	if _, err := binary.Decode(b, binary.BigEndian, &h); err != nil || !slices.Equal(b, h.encode()) {
		return h, corrupt(errors.New("the head fails its checksum"))
	}
	if h.Version > formatVersion {
		return h, fmt.Errorf("it has the newer format %d, and this quotaproxy reads format %d", h.Version, formatVersion)
	}
	return h, nil
}

func corrupt(cause error) error { return fmt.Errorf("it is corrupt: %w", cause) }

// A record is one of these bytes, then signed varints and strings, each string
// after its length. A key is the length of the prefix it shares with the one
// before it, then the rest.
const (
	recordKey            = 1 // key, size, mod revision
	recordTerminatingKey = 2 // the same
	recordDelete         = 3 // key
	recordFloors         = 4 // count, then: group, level bytes and keys, limit bytes and keys
	recordQuotas         = 5 // count, then: group, max bytes, max keys
	recordHistory2       = 6 // see history.go
	recordLabels         = 7 // see labels.go
	recordHistory        = 8 // see history.go
	recordTightness      = 9 // see tightness.go
)

// encodeChanges passes write the records that turn saved into state, about a
// block at a time. It calls pause between blocks.
func encodeChanges(saved, state accounting.State, pause func(), write func(block []byte) error) error {
	var e encoder
	for change := range accounting.Diff(saved.Index, state.Index) {
		if e.change(change); len(e.buf) >= blockBytes {
			if err := write(e.buf); err != nil {
				return err
			}
			e.buf = e.buf[:0]
			pause()
		}
	}
	if !maps.Equal(saved.Floors, state.Floors) || !maps.Equal(saved.Quotas, state.Quotas) {
		e.floors(state.Floors)
		e.quotas(state.Quotas)
	}
	e.labels(saved.Labels, state.Labels)
	e.history(saved.History, state.History)
	e.tightness(saved.Tightness, state.Tightness)
	if len(e.buf) == 0 {
		return nil
	}
	return write(e.buf)
}

// encoder appends records to buf.
type encoder struct {
	buf      []byte
	previous []byte
}

func (e *encoder) numbers(numbers ...int64) {
	for _, n := range numbers {
		e.buf = binary.AppendVarint(e.buf, n)
	}
}

func (e *encoder) change(c accounting.Change) {
	kind := byte(recordKey)
	if c.Deleted {
		kind = recordDelete
	} else if c.Terminating {
		kind = recordTerminatingKey
	}
	shared := 0
	for shared < len(c.Key) && shared < len(e.previous) && c.Key[shared] == e.previous[shared] {
		shared++
	}
	e.buf = append(e.buf, kind)
	e.numbers(int64(shared), int64(len(c.Key)-shared))
	e.buf, e.previous = append(e.buf, c.Key[shared:]...), c.Key
	if !c.Deleted {
		e.numbers(c.Size, c.ModRevision)
	}
}

func (e *encoder) floors(floors map[string]accounting.Floor) {
	encodeGroups(e, recordFloors, floors, func(f accounting.Floor) {
		e.numbers(f.Level.Bytes, f.Level.Keys, f.Limit.Bytes, f.Limit.Keys)
	})
}

func (e *encoder) quotas(quotas map[string]keyspace.NamespaceQuota) {
	encodeGroups(e, recordQuotas, quotas, func(q keyspace.NamespaceQuota) { e.numbers(q.MaxBytes, q.MaxKeys) })
}

func encodeGroups[V any](e *encoder, kind byte, groups map[string]V, value func(V)) {
	e.buf = append(e.buf, kind)
	encodeMap(e, groups, value)
}

func encodeMap[V any](e *encoder, m map[string]V, value func(V)) {
	e.numbers(int64(len(m)))
	for _, name := range slices.Sorted(maps.Keys(m)) {
		e.text(name)
		value(m[name])
	}
}

func (e *encoder) text(s string) {
	e.numbers(int64(len(s)))
	e.buf = append(e.buf, s...)
}

// decoder reads records. After its first error it reads only zeros.
type decoder struct {
	log  *bufio.Reader
	size int64 // of the log, which no length can pass
	key  []byte
	err  error
}

// decode replays a log of at most the given size.
func decode(log io.Reader, size int64) (accounting.State, error) {
	d := &decoder{log: bufio.NewReaderSize(log, 64<<10), size: size}
	state := accounting.State{Index: accounting.NewIndex()}
	var remnants []accounting.Remnant
	for d.err == nil {
		kind, err := d.log.ReadByte()
		switch {
		case errors.Is(err, io.EOF):
			state.History = state.History.WithRemnants(remnants)
			return state, nil
		case err != nil:
			d.err = err
		case kind == recordKey || kind == recordTerminatingKey:
			key := d.nextKey()
			entry := accounting.Entry{Size: d.upTo(math.MaxInt32), ModRevision: d.upTo(math.MaxInt64), Terminating: kind == recordTerminatingKey}
			state.Index.Set(key, entry)
		case kind == recordDelete:
			state.Index.Delete(d.nextKey())
		case kind == recordFloors:
			state.Floors = decodeGroups(d, func() accounting.Floor { return accounting.Floor{Level: d.usage(), Limit: d.usage()} })
		case kind == recordQuotas:
			state.Quotas = decodeGroups(d, func() keyspace.NamespaceQuota {
				return keyspace.NamespaceQuota{MaxBytes: d.number(), MaxKeys: d.number()}
			})
		case kind == recordLabels:
			state.Labels = d.labels(state.Labels)
		case kind == recordHistory:
			state.History, remnants = d.history(remnants, remnantKinds)
		case kind == recordHistory2:
			state.History, remnants = d.history(remnants, remnantKinds/2)
		case kind == recordTightness:
			state.Tightness = d.tightness(state.Tightness)
		default:
			d.err = fmt.Errorf("unknown record %d", kind)
		}
	}
	return accounting.State{}, d.err
}

func (d *decoder) number() (n int64) {
	if d.err == nil {
		n, d.err = binary.ReadVarint(d.log)
	}
	return n
}

func (d *decoder) upTo(most int64) int64 {
	n := d.number()
	if n < 0 || n > most {
		d.err = fmt.Errorf("%d is not between 0 and %d", n, most)
		return 0
	}
	return n
}

func (d *decoder) usage() accounting.Usage {
	return accounting.Usage{Bytes: d.number(), Keys: d.number()}
}

func (d *decoder) appendString(to []byte) []byte {
	start, n := len(to), int(d.upTo(d.size))
	to = slices.Grow(to, n)[:start+n]
	if d.err == nil {
		_, d.err = io.ReadFull(d.log, to[start:])
	}
	return to
}

func (d *decoder) nextKey() []byte {
	d.key = d.appendString(d.key[:d.upTo(int64(len(d.key)))])
	return d.key
}

func decodeGroups[V any](d *decoder, value func() V) map[string]V {
	groups := map[string]V{}
	for n := d.upTo(d.size); n > 0 && d.err == nil; n-- {
		name := string(d.appendString(nil))
		groups[name] = value()
	}
	return groups
}
