package proxy

import (
	"fmt"
	"math"

	"google.golang.org/grpc"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

// grpc-go's own sizes of buffer are so far apart that a message of just over 4 KiB takes
// four times its size, and one of just over 32 KiB takes 1 MiB. Budgets count messages.
func init() {
	var sizes []int
	for size := 256; size <= 1<<20; size *= 2 {
		sizes = append(sizes, size, size+size/2)
	}
	experimental.SetDefaultBufferPool(mem.NewTieredBufferPool(sizes...))
}

// message is one encoded gRPC message, in the buffers it arrived in. It holds a
// reference to them until free.
type message struct{ data mem.BufferSlice }

func (m *message) free() {
	m.data.Free()
	m.data = nil
}

// prefix returns the message's first n bytes, or all of a shorter one.
func (m *message) prefix(n int) []byte {
	if len(m.data) == 1 || len(m.data) > 1 && m.data[0].Len() >= n {
		return m.data[0].ReadOnlyData()[:min(n, m.data[0].Len())]
	}
	joined := make([]byte, n)
	return joined[:m.data.CopyTo(joined)]
}

// encode replaces the message.
func (m *message) encode(from proto.Message) error {
	encoded, err := proto.Marshal(from)
	if err != nil {
		return err
	}
	m.free()
	m.data = mem.BufferSlice{mem.SliceBuffer(encoded)}
	return nil
}

func (m *message) decode(into proto.Message) error {
	buf := m.data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer buf.Free()
	return proto.Unmarshal(buf.ReadOnlyData(), into)
}

// rawCodec passes messages between transports without decoding or copying them.
type rawCodec struct{}

func (rawCodec) Marshal(v any) (mem.BufferSlice, error) {
	m, ok := v.(*message)
	if !ok {
		return nil, fmt.Errorf("cannot send a %T as a raw message", v)
	}
	m.data.Ref() // the transport frees what it is given
	return m.data, nil
}

func (rawCodec) Unmarshal(data mem.BufferSlice, v any) error {
	m, ok := v.(*message)
	if !ok {
		return fmt.Errorf("cannot receive a raw message into a %T", v)
	}
	data.Ref()
	m.free()
	m.data = data
	return nil
}

// Name is empty so that the content type stays plain application/grpc.
func (rawCodec) Name() string { return "" }

var (
	raw     = grpc.ForceCodecV2(rawCodec{})
	anySize = grpc.MaxCallRecvMsgSize(math.MaxInt32)
)
