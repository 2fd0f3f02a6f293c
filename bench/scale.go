package main

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"syscall"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/types/known/emptypb"
)

const (
	manyGroups = 10_000
	manyRules  = 1000
	baseRules  = 3

	checkpointEvery = 2 * time.Second
)

// ledger is an etcd full of objects, and the rules for them.
type ledger struct {
	keys, groups, rules int
	against             int // the ledger to compare with, by position

	etcd    *etcd
	objects *objects
	path    *path

	read, first, again sample // seconds
	idleMiB            float64
}

func (g *ledger) String() string {
	return fmt.Sprintf("%s keys, %s groups, %s rules", withCommas(g.keys), withCommas(g.groups), withCommas(g.rules))
}

func (l *lab) fill(g *ledger) (err error) {
	if g.etcd, err = l.startEtcd(); err == nil {
		g.objects, err = l.createObjects(g.etcd, "configmaps", g.keys, g.groups, smallValue)
	}
	return err
}

func benchScale(l *lab) error {
	// Each is larger in one way than the one it is compared with.
	ledgers := []*ledger{
		{keys: l.keys / 10, groups: 10, rules: baseRules},
		{keys: l.keys / 10, groups: manyGroups, rules: baseRules},
		{keys: l.keys, groups: manyGroups, rules: baseRules, against: 1},
		{keys: l.keys / 10, groups: manyGroups, rules: manyRules, against: 1},
	}
	table("Time until ready", "Ledger", "Streaming read, s", "First start, s", "× read", "Restart, s", "× first start")
	for _, g := range ledgers {
		if err := l.fill(g); err != nil {
			return err
		}
		for range l.heavyRounds() + 1 {
			if err := l.timeStarts(g); err != nil {
				return err
			}
		}
		row(g.String(), g.read.median(2), g.first.median(2), g.first.over(g.read).spread(2), g.again.median(2), g.again.over(g.first).spread(2))
	}

	for _, g := range ledgers {
		var err error
		if g.path, err = l.openQuotaproxy(g.etcd, settings{dataDir: l.newPath("checkpoint"), extraRules: g.rules - baseRules}); err != nil {
			return err
		}
		g.idleMiB = g.path.proxy.peakMiB()
	}
	// A slice spans a save of the checkpoint, whose cost depends on the ledger.
	l.slice, l.rounds = checkpointEvery, 2*l.fewRounds()
	measure := func(i int) (slice, error) {
		return l.drive(ledgers[i].path, manyClients, updates(ledgers[i].objects, smallValue))
	}
	all, err := l.alternate(len(ledgers), measure)
	if err != nil {
		return err
	}
	table("Txn of 256 B on random keys, 64 clients", "Ledger", "Requests/s", "Proxy CPU, µs", "Against row", "Ratio", "In total", "etcd CPU, µs", "Peak RSS when ready, MiB", "After the load")
	for i, g := range ledgers {
		cpu := all[i].each(slice.proxyMicros)
		row(g.String(), all[i].each(slice.perSecond).median(0), cpu.median(1), strconv.Itoa(g.against+1),
			cpu.over(all[g.against].each(slice.proxyMicros)).spread(2), all[i].totalCPUOver(all[g.against]),
			all[i].each(slice.etcdMicros).median(0), fmt.Sprintf("%.0f", g.idleMiB), fmt.Sprintf("%.0f", g.path.proxy.peakMiB()))
	}
	for i, g := range ledgers {
		if err := l.profile(g.path, g.String(), func() error {
			_, err := measure(i)
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

func (l *lab) timeStarts(g *ledger) error {
	began := time.Now()
	if err := l.streamKeys(g.etcd); err != nil {
		return err
	}
	g.read = append(g.read, time.Since(began).Seconds())

	s := settings{dataDir: l.newPath("checkpoint"), extraRules: g.rules - baseRules}
	for _, times := range []*sample{&g.first, &g.again} {
		p, err := l.timeStart(g.etcd, s, times)
		if err != nil {
			return err
		}
		p.proxy.stop(syscall.SIGTERM)
	}
	return nil
}

// streamKeys reads the whole keyspace with RangeStream, and decodes none of it.
func (l *lab) streamKeys(e *etcd) error {
	stream, err := e.kv.RangeStream(l.ctx, &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}})
	for err == nil {
		err = stream.RecvMsg(&emptypb.Empty{})
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
