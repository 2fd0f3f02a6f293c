package proxy

import (
	"context"
	"encoding/binary"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
)

// transportStream is what lies beneath a grpc.ServerStream. RecvMsg will not do
// for requests: it reads and inflates a message whole before it tells its size.
// grpc-go does not promise these methods. If an upgrade drops one, every test fails.
type transportStream interface {
	ReadMessageHeader(header []byte) error
	Read(n int) (mem.BufferSlice, error)
	RecvCompress() string
	WriteStatus(*status.Status) error
}

// receiver reads a gRPC client's requests, with grpc-go's own limits and errors.
type receiver struct {
	intake
	from   transportStream
	limit  int
	header [5]byte // a flag for compression, and the length
}

func (s *Server) newReceiver(ctx context.Context, client *caller) *receiver {
	from := grpc.ServerTransportStreamFromContext(ctx).(transportStream)
	evict := func() { _ = from.WriteStatus(status.Convert(errTooSlow)) } // fails only if the client has gone
	return &receiver{intake: intake{tiers: s.tiers, sender: &client.sender, ctx: ctx, evict: evict}, from: from, limit: int(s.limits.MaxRequestBytes)}
}

// only reads the one request of a call.
func (r *receiver) only(request *message) error {
	if err := r.next(request); errors.Is(err, io.EOF) {
		return status.Error(codes.Internal, "cardinality violation: received no request message from non-client-streaming RPC")
	} else if err != nil {
		return err
	}
	switch err := r.from.ReadMessageHeader(r.header[:]); {
	case errors.Is(err, io.EOF):
		r.arrived()
		return nil
	case err == nil:
		return status.Error(codes.Internal, "cardinality violation: received multiple request messages for non-client-streaming RPC")
	default:
		return readStatus("", err)
	}
}

// next fills an empty message. Its error is a status, or io.EOF after the last request.
func (r *receiver) next(request *message) error {
	if err := r.from.ReadMessageHeader(r.header[:]); errors.Is(err, io.EOF) {
		return err
	} else if err != nil {
		return readStatus("", err)
	}
	length := binary.BigEndian.Uint32(r.header[1:])
	if int64(length) > int64(r.limit) {
		return status.Errorf(codes.ResourceExhausted, "grpc: received message larger than max (%d vs. %d)", length, r.limit)
	}
	switch format := r.header[0]; format {
	case 0:
		return readStatus("", r.read(request, int(length)))
	case 1:
		return r.inflate(request, int(length))
	default:
		return status.Errorf(codes.Internal, "grpc: received unexpected payload format %d", format)
	}
}

func (r *receiver) read(request *message, length int) (err error) {
	if length <= smallRequest {
		request.data, err = r.from.Read(length)
		return err
	}
	const step = 1 << 20 // reading a huge request in one go takes more memory
	for err = r.grow(length); err == nil && length > 0; length -= step {
		var piece mem.BufferSlice
		piece, err = r.from.Read(min(length, step))
		request.data = append(request.data, piece...)
	}
	return err
}

func (r *receiver) inflate(request *message, length int) error {
	compressor := encoding.GetCompressor(r.from.RecvCompress()) // grpc-go has turned unknown ones away
	if compressor == nil {
		return status.Error(codes.Internal, "grpc: compressed flag set with identity or empty encoding")
	}
	inflated, err := compressor.Decompress(&payload{r.from, length})
	if err != nil {
		return readStatus("grpc: failed to decompress the message: ", err)
	}
	if pooled, ok := inflated.(io.Closer); ok {
		defer pooled.Close()
	}
	request.data, err = mem.ReadAll(metered{io.LimitReader(inflated, int64(r.limit)+1), &r.intake}, mem.DefaultBufferPool())
	if err == nil && request.data.Len() > r.limit {
		return status.Errorf(codes.ResourceExhausted, "grpc: received message after decompression larger than max %d", r.limit)
	}
	return readStatus("grpc: failed to read decompressed data: ", err)
}

// readStatus makes a status of an error in the middle of a message.
func readStatus(prefix string, err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	return status.Error(codes.Internal, prefix+err.Error())
}

// payload reads one message piece by piece, so that its compressed form is never held.
type payload struct {
	from transportStream
	left int
}

func (p *payload) Read(into []byte) (int, error) {
	if p.left == 0 {
		return 0, io.EOF
	}
	piece, err := p.from.Read(min(len(into), p.left))
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	defer piece.Free()
	p.left -= piece.Len()
	return piece.CopyTo(into), err
}
