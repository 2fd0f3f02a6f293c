package database

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/quotaproxy/quotaproxy/internal/etcderr"
	"github.com/quotaproxy/quotaproxy/internal/nap"
	"github.com/quotaproxy/quotaproxy/internal/proxy/upstream"
)

const (
	// A connection leads to one member if so many answers in a row come from it.
	sameAnswers = 5

	// An endpoint may be a load balancer, so it is dialed again while a member is
	// missing: up to maxDials times, unless sameDials in a row reach one member.
	// Each dial may cost etcd a login, so that is done once in redialInterval.
	maxDials       = 24
	sameDials      = 8
	redialInterval = 30 * time.Second

	tokenRetries = 4
	tokenPause   = 500 * time.Millisecond
)

var errSpread = errors.New("the calls of one connection reach several members there, so none can be singled out")

// roster holds a connection to each member, which leads to that member alone.
type roster struct {
	cluster  *upstream.Cluster
	redialed time.Time

	mu       sync.Mutex // while reach runs
	contacts map[uint64]*contact
	failures map[string]error // by endpoint
}

// reach connects to those of members that have no connection, as far as it can.
func (r *roster) reach(ctx context.Context, members []*pb.Member) {
	r.keep(func(id uint64, c *contact) bool {
		return !c.Lost() && slices.ContainsFunc(members, func(m *pb.Member) bool { return m.ID == id })
	})
	r.failures = map[string]error{}
	held := func(endpoint string) bool {
		return slices.ContainsFunc(slices.Collect(maps.Values(r.contacts)), func(c *contact) bool { return c.endpoint == endpoint })
	}
	r.dialAll(ctx, members, slices.DeleteFunc(r.cluster.Endpoints(), held), 1)
	var advertised []string
	for _, m := range r.missing(members) {
		advertised = append(advertised, m.ClientURLs...)
	}
	r.dialAll(ctx, members, slices.DeleteFunc(slices.Clone(advertised), held), 1)
	if len(r.missing(members)) > 0 && time.Since(r.redialed) >= redialInterval {
		r.dialAll(ctx, members, append(advertised, r.cluster.Endpoints()...), maxDials)
		r.redialed = time.Now()
	}
}

func (r *roster) keep(wanted func(id uint64, c *contact) bool) {
	for id, c := range r.contacts {
		if !wanted(id, c) {
			c.hangUp()
			delete(r.contacts, id)
		}
	}
}

func (r *roster) missing(members []*pb.Member) []*pb.Member {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(members), func(m *pb.Member) bool { return notStarted(m) || r.contacts[m.ID] != nil })
}

// dialAll tries the endpoints that have not failed yet, side by side.
func (r *roster) dialAll(ctx context.Context, members []*pb.Member, endpoints []string, dials int) {
	slices.Sort(endpoints)
	var dialing sync.WaitGroup
	defer dialing.Wait()
	for _, endpoint := range slices.DeleteFunc(slices.Compact(endpoints), func(e string) bool { return r.failures[e] != nil }) {
		dialing.Go(func() {
			reached := map[uint64]bool{}
			for n := 0; n < dials && (n < sameDials || len(reached) > 1) && len(r.missing(members)) > 0; n++ {
				id, ok := r.dial(ctx, members, endpoint)
				if reached[id] = true; !ok {
					return
				}
			}
		})
	}
}

// dial keeps a new connection to endpoint if it leads to a member that has none.
func (r *roster) dial(ctx context.Context, members []*pb.Member, endpoint string) (id uint64, ok bool) {
	c := &contact{endpoint: endpoint}
	id, err := r.identify(ctx, c)
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err != nil:
		r.failures[endpoint] = err
	case !slices.ContainsFunc(members, func(m *pb.Member) bool { return m.ID == id }):
		r.failures[endpoint] = errOtherCluster
	case r.contacts[id] == nil:
		r.contacts[id] = c
		return id, true
	}
	c.hangUp()
	return id, r.failures[endpoint] == nil
}

func (r *roster) identify(ctx context.Context, c *contact) (id uint64, err error) {
	if err := c.connect(r.cluster); err != nil {
		return 0, err
	}
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for range sameAnswers {
		status, err := c.status(call)
		// A learner knows a new token only once it has applied the login.
		for n := 0; n < tokenRetries && etcderr.Is(err, rpctypes.ErrInvalidAuthToken) && nap.For(call, tokenPause); n++ {
			status, err = c.status(call)
		}
		if err != nil {
			return 0, c.explain(ctx, err)
		}
		if id = cmp.Or(id, status.Header.MemberId); id != status.Header.MemberId {
			return 0, errSpread
		}
	}
	return id, nil
}

func (r *roster) whyMissing(m *pb.Member) error {
	if notStarted(m) {
		return errNotStarted
	}
	tried := m.ClientURLs[0]
	for _, endpoint := range r.cluster.Endpoints() {
		if errors.Is(r.failures[endpoint], errSpread) {
			tried = endpoint
		}
	}
	cause := cmp.Or(r.failures[tried], errors.New("another member, or a proxy, answers there"))
	if errors.Is(cause, errDefragmenting) {
		return cause
	}
	return fmt.Errorf("%s: %w; if it is up, add an address of its own to the endpoints", tried, cause)
}
