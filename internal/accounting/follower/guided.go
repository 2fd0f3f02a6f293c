package follower

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// A guided page is small enough that etcd's writes do not queue behind it.
const (
	guidedKeys  = 200
	guidedBytes = 512 << 10
)

// guided reads pages that end at keys of the guide, so etcd walks no further
// than it sends. It leaves the last keys to the other methods, and all the rest
// once etcd turns out to hold far more than the guide says.
func (p *pager) guided(ctx context.Context) error {
	var page reply
	var keys, size int64
	for key, entry := range p.guide.Range(nil, nil) {
		if keys, size = keys+1, size+entry.Size; keys < guidedKeys && size < guidedBytes {
			continue
		}
		keys, size = 0, 0
		end := after(key)
		request := &pb.RangeRequest{Key: p.next, RangeEnd: end, Revision: p.pinned, Limit: 10 * guidedKeys}
		err := readRange(ctx, p.conn, pageTimeout, request, &page)
		if tooLarge(err) {
			return nil
		} else if err != nil {
			return err
		}
		p.sawRevision(page.revision)
		if p.accept(page.changes); page.more {
			return nil
		}
		p.next = end
	}
	return nil
}
