package database

import (
	"context"
	"errors"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/quotaproxy/quotaproxy/internal/database/plan"
	"github.com/quotaproxy/quotaproxy/internal/etcderr"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
	"github.com/quotaproxy/quotaproxy/internal/nap"
	"github.com/quotaproxy/quotaproxy/internal/proxy/upstream"
)

// Rights are asked for again after this long: soon if they were lacking.
const (
	lackingInterval = 5 * time.Second
	rightsInterval  = time.Minute
)

// Settings are what automatic reclaiming goes by. They may change at any time.
type Settings struct {
	Auto    bool
	Keep    time.Duration
	Brake   keyspace.Database
	Tight   bool  // as the brake finds etcd now
	Live    int64 // as in plan.Goal
	Clients bool  // the proxy serves some
}

// Automate reclaims until ctx ends, whenever the settings say so. While they do
// not, it asks etcd nothing.
func Automate(ctx context.Context, cluster *upstream.Cluster, settings func() Settings, journal *Journal) {
	for ; ctx.Err() == nil; nap.For(ctx, time.Second) {
		if !settings().Auto {
			continue
		}
		a := &auto{Reclaimer: NewReclaimer(cluster), journal: journal}
		for ctx.Err() == nil && settings().Auto {
			a.step(ctx, settings)
		}
		a.Close()
		journal.off()
	}
}

type auto struct {
	*Reclaimer
	journal *Journal
	ages    plan.Ages

	forbidden   *plan.Step // why it must not act
	rightsUntil time.Time
}

func (a *auto) step(ctx context.Context, settings func() Settings) {
	before := settings() // its Live must not show a delete that the look has missed
	etcd := a.Look(ctx, before.Brake.Quota)
	s := settings() // a look may take seconds
	goal := plan.Goal{UpTo: a.ages.Older(s.Keep, etcd), Keep: "database.reclaim.keep", TightAt: s.Brake.TightAt, Tight: s.Tight, Live: before.Live}
	if _, halted := a.Halt(etcd, goal); !halted && time.Now().After(a.rightsUntil) {
		a.checkRights(ctx, etcd, s.Clients)
	}
	if ctx.Err() != nil || !s.Auto {
		return
	}
	step := a.Next(etcd, goal)
	if a.forbidden != nil {
		step = *a.forbidden
	}
	a.journal.begin(step, s.Keep)
	if step.Reason == plan.AwaitingTurn {
		a.leave(ctx, step.Member)
	}
	if deed, told := a.take(ctx, etcd, step); told && ctx.Err() == nil {
		a.journal.record(deed)
	}
}

// leave takes the proxy's traffic off m. Only an answer tells which member an endpoint leads to.
func (a *auto) leave(ctx context.Context, m plan.Member) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	endpoint := a.cluster.Endpoint()
	if status, err := pb.NewMaintenanceClient(a.cluster.Own()).Status(ctx, &pb.StatusRequest{}); err == nil && status.Header.MemberId == m.ID {
		a.cluster.Leave(endpoint)
	}
}

// checkRights finds a missing role long before it is needed. Clients that act as
// the proxy would have that role too, so under auth such a proxy never reclaims,
// whatever its role: nobody gains by granting it.
func (a *auto) checkRights(ctx context.Context, etcd plan.Etcd, clients bool) {
	forbid := func(reason plan.Reason, err error) {
		a.forbidden = new(plan.Because(reason, plan.Member{}, "%s", keyspace.Escape([]byte(err.Error()))))
		a.rightsUntil = time.Now().Add(lackingInterval)
	}
	var err error
	if clients && a.cluster.Lends() {
		err = a.checkAuthOff(ctx, etcd)
	} else {
		err = a.CheckRoot(ctx, etcd)
	}
	switch {
	case err == nil:
		a.forbidden, a.rightsUntil = nil, time.Now().Add(rightsInterval)
	case errors.Is(err, errLendsRoot):
		forbid(plan.LendsRoot, err)
	case errors.Is(err, errNotRoot):
		forbid(plan.NotRoot, err)
	default:
		forbid(plan.Unreachable, err)
	}
}

var errLendsRoot = errors.New("with auth on, reclaiming needs etcd's root role, and etcd.forward would lend that to clients, who may act as the proxy's own user; " +
	"do not grant it, but reclaim from a separate proxy with listen: off")

// checkAuthOff tries a login with no name, which every version answers, and to anyone.
func (a *auto) checkAuthOff(ctx context.Context, etcd plan.Etcd) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := pb.NewAuthClient(a.voter(etcd)).Authenticate(ctx, &pb.AuthenticateRequest{})
	switch {
	case etcderr.Is(err, rpctypes.ErrAuthNotEnabled):
		return nil
	case err == nil || etcderr.Is(err, rpctypes.ErrAuthFailed):
		return errLendsRoot
	}
	return fmt.Errorf("ask etcd whether auth is on: %w", plain(err))
}
