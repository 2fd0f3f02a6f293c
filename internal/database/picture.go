package database

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/etcderr"
)

// picture puts the last readings together. Those from before began are old.
func (s *Sampler) picture(began time.Time, configuredQuota int64) accounting.Database {
	db := accounting.Database{Compacted: max(s.compacted, 0), CompactedAt: s.compactedAt}
	var newest reading
	for _, listed := range s.members() {
		r := s.readings[listed.ID]
		m := accounting.Member{Name: nameOf(listed), Asked: r.asked, Old: r.asked.Before(began)}
		if m.Old {
			m.Err = s.failureOf(listed)
		}
		if r.status != nil {
			m.Size, m.InUse, m.Quota = r.status.DbSize, cmp.Or(r.status.DbSizeInUse, r.status.DbSize), quotaOf(r.status, configuredQuota)
			if m.Quota == 0 {
				db.Err = noQuota(r.status, r.quotaErr)
			}
		}
		if r.asked.After(newest.asked) {
			newest = r
		}
		db.Members = append(db.Members, m)
	}
	if newest.status != nil {
		db.Alarms = alarmsIn(newest.status) // every member knows the alarms of all
	}
	if newest.asked.Before(began) {
		db.Err = s.noSize()
	}
	return db
}

var (
	errNoAnswer   = errors.New("no answer in time")
	errNotStarted = errors.New("it has not started")
	errOnlyRoot   = errors.New("this etcd gives its status only to root")
)

// failureOf says why a member gave no figures.
func (s *Sampler) failureOf(m *pb.Member) error {
	for endpoint, p := range s.probes {
		if p.member == m.ID || p.member == 0 && slices.Contains(m.ClientURLs, endpoint) {
			return fmt.Errorf("%s: %w", endpoint, plain(cmp.Or(p.err, errNoAnswer)))
		}
	}
	if notStarted(m) {
		return errNotStarted
	}
	return errors.New("no endpoint leads to it; add its address to the endpoints")
}

func (s *Sampler) noSize() error {
	endpoint, cause := s.cluster.Endpoint(), errNoAnswer
	if p := s.probes[endpoint]; p != nil && p.err != nil {
		cause = p.err
	}
	remedy := "check that etcd is up and that its endpoints are right"
	if errors.Is(cause, errOnlyRoot) {
		remedy = fmt.Sprintf("upgrade etcd, or run: etcdctl user grant-role %s root", cmp.Or(s.cluster.User(), "USER"))
	}
	return fmt.Errorf("cannot read the size of etcd's file at %s: %w; %s", endpoint, plain(cause), remedy)
}

// forbidden also knows the text of etcd's auth package, which Maintenance calls pass on as it is.
func forbidden(err error) bool {
	return etcderr.Is(err, rpctypes.ErrPermissionDenied, errors.New("auth: permission denied"))
}

// plain strips gRPC's wrapping from an error that people will read.
func plain(err error) error {
	if _, wrapped := status.FromError(err); !wrapped {
		return err
	}
	return errors.New(strings.TrimPrefix(status.Convert(err).Message(), "quotaproxy: "))
}
