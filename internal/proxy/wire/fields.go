package wire

import (
	"cmp"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
)

// shape lists the fields of one message type by wire type, as sets of field
// numbers from 1 to 64.
type shape struct {
	name           string
	bytes, varints uint64
}

func numbers(list ...protowire.Number) (set uint64) {
	for _, n := range list {
		set |= 1 << (n - 1)
	}
	return set
}

var (
	putShape      = &shape{"PutRequest", numbers(1, 2), numbers(3, 4, 5, 6)}
	deleteShape   = &shape{"DeleteRangeRequest", numbers(1, 2), numbers(3)}
	rangeShape    = &shape{"RangeRequest", numbers(1, 2), numbers(3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13)}
	compareShape  = &shape{"Compare", numbers(3, 7, 64), numbers(1, 2, 4, 5, 6, 8)}
	opShape       = &shape{"RequestOp", numbers(1, 2, 3, 4), 0}
	txnShape      = &shape{"TxnRequest", numbers(1, 2, 3), 0}
	lockShape     = &shape{"LockRequest", numbers(1), numbers(2)}
	campaignShape = &shape{"CampaignRequest", numbers(1, 3), numbers(2)}
	proclaimShape = &shape{"ProclaimRequest", numbers(1, 2), 0}
	leaderShape   = &shape{"LeaderKey", numbers(1, 2), numbers(3, 4)}
)

// fields walks the known fields of one message and skips the others. It goes on
// past an error that etcd 3.7 would skip, so that a read which is forwarded all
// the same still takes its seats.
type fields struct {
	shape  *shape
	rest   []byte
	groups int   // that are open
	err    error // the first

	number protowire.Number
	bytes  []byte // aliases the message
	varint uint64
}

// next moves to the next known field. After false, check err.
func (f *fields) next() bool {
	for len(f.rest) > 0 {
		number, kind, n := protowire.ConsumeTag(f.rest)
		if n < 0 || !number.IsValid() {
			return f.fail("has an invalid field number")
		}
		value := f.rest[n:]
		switch kind {
		case protowire.BytesType:
			f.bytes, n = protowire.ConsumeBytes(value)
		case protowire.VarintType:
			f.varint, n = protowire.ConsumeVarint(value)
		case protowire.Fixed32Type, protowire.Fixed64Type:
			n = protowire.ConsumeFieldValue(number, kind, value)
		case protowire.StartGroupType:
			f.skip(number, "the unsupported wire type of a group")
			f.groups, n = f.groups+1, 0
		case protowire.EndGroupType:
			f.skip(number, "the unsupported wire type of a group")
			f.groups, n = f.groups-1, 0
		default:
			return f.fail(fmt.Sprintf("has field %d with the unsupported wire type %d", number, kind))
		}
		if n < 0 {
			return f.fail(fmt.Sprintf("has field %d cut short or overflowing", number))
		}
		f.rest = value[n:]

		bit := uint64(1) << (number - 1) // zero above 64
		switch {
		case f.groups > 0 || (f.shape.bytes|f.shape.varints)&bit == 0:
		case kind == protowire.BytesType && f.shape.bytes&bit != 0,
			kind == protowire.VarintType && f.shape.varints&bit != 0:
			f.number = number
			return true
		default:
			f.skip(number, "the wrong wire type")
		}
	}
	return false
}

func (f *fields) skip(number protowire.Number, fault string) {
	if f.err == nil {
		f.fail(fmt.Sprintf("has field %d with %s", number, fault))
	}
}

func (f *fields) fail(problem string) bool {
	f.err = cmp.Or(f.err, fmt.Errorf("%s %s", f.shape.name, problem))
	return false
}
