package follower

import (
	"context"
	"errors"
	"io"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/etcderr"
)

const (
	// streamAttempts is how often compaction may abort RangeStream before the
	// scan turns to single pages, which it cannot abort.
	streamAttempts = 3

	// A page aims at pageBytes. Sizes are not known in advance, so one that
	// turns out to pass maxPageBytes is dropped and read in smaller parts.
	firstPageKeys = 16
	maxPageKeys   = 500
	pageBytes     = 4 << 20
	maxPageBytes  = 32 << 20

	// Before 3.7 etcd loads the values even for a list of keys, so an outline
	// aims at outlineBytes of them. Within that, it covers a fixed share of the
	// keyspace, which keeps the number of outlines constant.
	firstOutlineKeys = 1000
	outlineKeys      = 50_000
	outlineShare     = 20
	outlineBytes     = 256 << 20
	// keyOverhead is about what an outline takes for a key, beside its name.
	keyOverhead = 24
)

// pager reads every key once, in order.
type pager struct {
	conn     grpc.ClientConnInterface
	pinned   int64                     // the revision to read at; 0 lets each page be current
	guide    *accounting.Index         // the keys that etcd is expected to hold, or nil; slower, and easier on etcd
	noStream bool                      // read single pages even if etcd has RangeStream
	visit    func([]accounting.Change) // must keep no reference

	next        []byte // every key before this one has been visited
	newest      int64  // the highest revision read at
	keys, bytes int64  // visited so far
	// etcd builds a reply whole before the proxy can turn it down. So the keys of
	// one that was too large, up to this count, are read in small pages.
	waryUntil int64
}

func (p *pager) run(ctx context.Context) error {
	p.next, p.newest = zeroKey, p.pinned
	if p.guide != nil {
		if err := p.guided(ctx); err != nil {
			return err
		}
	}
	for attempt := 0; attempt < streamAttempts && !p.noStream; attempt++ {
		err := p.stream(ctx)
		if status.Code(err) == codes.Unimplemented || tooLarge(err) {
			break
		}
		if p.pinned != 0 || !etcderr.Is(err, rpctypes.ErrGRPCCompacted) {
			return err
		}
	}
	return p.pages(ctx)
}

func (p *pager) accept(page []accounting.Change) {
	if len(page) == 0 {
		return
	}
	p.next = after(page[len(page)-1].Key)
	p.keys += int64(len(page))
	for i := range page {
		p.bytes += page[i].Size
	}
	p.visit(page)
}

// stream reads the rest of the keys with RangeStream, which etcd has from 3.7.
// etcd gives a chunk as many keys as suited the last one, so large values after
// small ones make a chunk of any size. The stream then fails as too large.
func (p *pager) stream(ctx context.Context) error {
	// The stream names its revision last, too late if compaction aborts it.
	if p.pinned == 0 {
		head, err := readHead(ctx, p.conn, callTimeout)
		if err != nil {
			return err
		}
		p.newest = head.revision
	}
	ctx, cancel := context.WithCancel(requireLeader(ctx))
	defer cancel()
	stream, err := p.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, pb.KV_RangeStream_FullMethodName, callOptions(maxPageBytes)...)
	if err != nil {
		return err
	}
	// On io.EOF, the cause comes from RecvMsg.
	if err := stream.SendMsg(&pb.RangeRequest{Key: p.next, RangeEnd: zeroKey, Revision: p.newest}); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if err := stream.CloseSend(); err != nil {
		return err
	}
	r := reply{kind: rangeStreamResponse}
	for {
		if err := stream.RecvMsg(&r); errors.Is(err, io.EOF) {
			return nil
		} else if tooLarge(err) {
			p.waryUntil = p.keys + 2*int64(len(r.changes)) // a chunk at most doubles
			return err
		} else if err != nil {
			return err
		}
		p.accept(r.changes)
	}
}

// pages reads the rest of the keys with Range. etcd walks the whole of a range
// to count it, whatever the limit, so open-ended pages would cost the square of
// the number of keys. A few large lists of keys, the outlines, give each page
// a near end instead.
func (p *pager) pages(ctx context.Context) error {
	var outline, page reply
	limit, width := int64(firstOutlineKeys), firstPageKeys
	for {
		request := &pb.RangeRequest{Key: p.next, RangeEnd: zeroKey, Revision: p.pinned, Limit: limit, KeysOnly: true}
		if err := readRange(ctx, p.conn, pageTimeout, request, &outline); tooLarge(err) && limit > 1 {
			limit = max(1, limit/8)
			continue
		} else if err != nil {
			return err
		}
		p.sawRevision(outline.revision)
		total, bytesBefore := p.keys+outline.count, p.bytes
		for rest := outline.changes; len(rest) > 0; {
			if p.keys < p.waryUntil {
				width = min(width, firstPageKeys)
			}
			n := min(width, len(rest))
			size, err := p.readUntil(ctx, after(rest[n-1].Key), n, &page)
			if tooLarge(err) && n > 1 {
				width, p.waryUntil = max(1, n/8), max(p.waryUntil, p.keys+int64(n))
				continue
			}
			if err != nil {
				return err
			}
			rest = rest[n:]
			width = int(max(1, min(int64(2*width), maxPageKeys, pageBytes*int64(n)/(size+1))))
		}
		if !outline.more {
			return nil
		}
		affordable := outlineBytes * limit / (p.bytes - bytesBefore + 1)
		limit = max(firstOutlineKeys, min(affordable, 8*limit, max(outlineKeys, total/outlineShare)))
		// Names, too, can be long enough to fill a reply.
		perKey := int64(len(outline.keys)/len(outline.changes) + keyOverhead)
		limit = max(1, min(limit, maxPageBytes/2/perKey))
	}
}

// readUntil visits the keys before end, of which the outline saw n, and
// returns their size. More may have been created since.
func (p *pager) readUntil(ctx context.Context, end []byte, n int, page *reply) (int64, error) {
	bytesBefore := p.bytes
	for more := true; more; more = page.more {
		request := &pb.RangeRequest{Key: p.next, RangeEnd: end, Revision: p.pinned, Limit: int64(n)}
		if err := readRange(ctx, p.conn, pageTimeout, request, page); err != nil {
			return 0, err
		}
		p.sawRevision(page.revision)
		p.accept(page.changes)
	}
	if string(end) > string(p.next) {
		p.next = end
	}
	return p.bytes - bytesBefore, nil
}

func (p *pager) sawRevision(revision int64) {
	if p.pinned == 0 {
		p.newest = max(p.newest, revision)
	}
}

// after returns the smallest key that is greater than key.
func after(key []byte) []byte {
	return append(key[:len(key):len(key)], 0)
}
