package follower

import (
	"bytes"
	"context"
	"fmt"
	"iter"

	"google.golang.org/grpc"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
)

// ScanOptions adjusts Scan.
type ScanOptions struct {
	// Revision is the revision to read, and the scan fails if etcd compacts it.
	// Zero reads a current one, however often etcd compacts.
	Revision int64
	// Progress, if set, is called after each page. The total is an estimate.
	Progress func(keys, total int64)
}

// Scan reads the size of every key in etcd, and returns the one revision at
// which they all hold.
func Scan(ctx context.Context, conn grpc.ClientConnInterface, options ScanOptions) (*accounting.Index, int64, error) {
	index, revision, err := scanOnce(ctx, conn, options)
	if err != nil {
		return nil, 0, fmt.Errorf("scan etcd: %w", WithAdvice(causeOf(ctx, err), ""))
	}
	return index, revision, nil
}

func scanOnce(ctx context.Context, conn grpc.ClientConnInterface, options ScanOptions) (*accounting.Index, int64, error) {
	if _, err := readHead(ctx, conn, callTimeout); err != nil {
		return nil, 0, err
	}
	s, err := openSession(ctx, conn, 0)
	if err != nil {
		return nil, 0, err
	}
	defer s.close()
	s.start(nil) // even a pinned scan needs the session to notice a frozen link

	progress := func(int64) {}
	if options.Progress != nil {
		total, err := countKeys(s.ctx, conn, options.Revision)
		if err != nil {
			return nil, 0, causeOf(s.ctx, err)
		}
		progress = func(keys int64) { options.Progress(keys, max(keys, total)) }
	}
	if options.Revision != 0 {
		index, _, err := readKeys(s.ctx, &pager{conn: conn, pinned: options.Revision}, accounting.NewIndex(), progress)
		return index, options.Revision, causeOf(s.ctx, err)
	}

	j := s.record()
	index, err := j.scan(&pager{conn: conn}, accounting.NewIndex(), progress)
	if err != nil {
		return nil, 0, err
	}
	var revision int64
	j.replay(index, func(at int64) { revision = at })
	return index, revision, nil
}

// readKeys returns an index of etcd's keys and the newest revision it read at.
// The index shares memory with base wherever the two agree, so that a scan
// beside a ledger does not double the size of the process.
func readKeys(ctx context.Context, p *pager, base *accounting.Index, progress func(keys int64)) (*accounting.Index, int64, error) {
	index := base.Clone()
	nextKnown, stop := iter.Pull2(base.Range(nil, nil))
	defer stop()
	knownKey, knownEntry, known := nextKnown()

	p.visit = func(page []accounting.Change) {
		for i := range page {
			found, same := &page[i], false
			for ; known; knownKey, knownEntry, known = nextKnown() {
				order := bytes.Compare(knownKey, found.Key)
				if order > 0 {
					break
				}
				if order < 0 {
					index.Delete(knownKey)
				}
				same = order == 0 && knownEntry == found.Entry
			}
			if !same {
				index.Set(found.Key, found.Entry)
			}
		}
		progress(p.keys)
	}
	if err := p.run(ctx); err != nil {
		return nil, 0, err
	}
	for ; known; knownKey, _, known = nextKnown() {
		index.Delete(knownKey)
	}
	return index, p.newest, nil
}
