package proxy

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

const (
	// An HTTP client connects in order to send a request. A gRPC client may
	// connect and then idle, so a connection this quiet is taken for gRPC.
	quietMeansGRPC = 3 * time.Second

	maxSniffBytes  = 256 << 10
	maxFrameBytes  = 16 << 10 // until the server's settings say otherwise
	frameHeaderLen = 9
	hpackTableSize = 4096
)

// sniff tells gRPC from other HTTP, and returns a reader that starts over.
//
// grpc-go's own transport is much cheaper than gRPC through net/http, so the
// choice is made for the whole connection. In plain text, HTTP/2 means gRPC, as
// it does to etcd. Over TLS both kinds of client negotiate h2, and only the
// content type of the first request tells them apart.
func sniff(c net.Conn, secure bool) (_ io.Reader, isGRPC bool, _ error) {
	var seen bytes.Buffer
	tee := io.TeeReader(io.LimitReader(c, maxSniffBytes), &seen)
	replay := io.MultiReader(&seen, c)

	buf := make([]byte, len(http2.ClientPreface))
	for seen.Len() < len(buf) {
		if _, err := tee.Read(buf[seen.Len():]); err != nil {
			return nil, false, err
		}
		if !strings.HasPrefix(http2.ClientPreface, seen.String()) {
			return replay, false, nil
		}
	}
	if !secure {
		return replay, true, nil
	}

	// A gRPC client sends no request until it has the server's settings.
	framer := http2.NewFramer(c, tee)
	framer.SetMaxReadFrameSize(maxFrameBytes)
	framer.ReadMetaHeaders = hpack.NewDecoder(hpackTableSize, nil)
	if err := errors.Join(framer.WriteSettings(), c.SetReadDeadline(time.Now().Add(quietMeansGRPC))); err != nil {
		return nil, false, err
	}
	isGRPC, err := firstRequestIsGRPC(framer)
	return &ackFilter{from: replay, pass: len(http2.ClientPreface)}, isGRPC, err
}

func firstRequestIsGRPC(framer *http2.Framer) (bool, error) {
	for {
		frame, err := framer.ReadFrame()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return true, nil
		}
		if err != nil {
			return false, err
		}
		switch frame := frame.(type) {
		case *http2.PingFrame: // a keepalive, which needs its answer
			return true, nil
		case *http2.MetaHeadersFrame:
			for _, field := range frame.RegularFields() {
				if field.Name == "content-type" {
					return strings.HasPrefix(field.Value, "application/grpc"), nil
				}
			}
			return false, nil
		}
	}
}

// ackFilter drops the acknowledgement of the settings that sniff sent. The
// server that takes over did not send them, and net/http calls that an error.
type ackFilter struct {
	from    io.Reader
	header  []byte // of the current frame, not yet passed on
	pass    int    // bytes until the next frame
	dropped bool
}

func (f *ackFilter) Read(p []byte) (int, error) {
	if !f.dropped && len(f.header) == 0 && f.pass == 0 {
		header := make([]byte, frameHeaderLen)
		if _, err := io.ReadFull(f.from, header); err != nil {
			return 0, err
		}
		f.header, f.pass = header, int(header[0])<<16|int(header[1])<<8|int(header[2])
		f.dropped = f.pass == 0 && http2.FrameType(header[3]) == http2.FrameSettings && http2.Flags(header[4]).Has(http2.FlagSettingsAck)
	}
	switch {
	case f.dropped:
		return f.from.Read(p)
	case len(f.header) > 0:
		n := copy(p, f.header)
		f.header = f.header[n:]
		return n, nil
	default:
		n, err := f.from.Read(p[:min(len(p), f.pass)])
		f.pass -= n
		return n, err
	}
}
