package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

const stallLimit = 10 * time.Millisecond

// A chore is work on the whole ledger that writes must not wait for.
type chore struct {
	name string
	path *path
	run  func() error
}

func benchStalls(l *lab) error {
	g := &ledger{keys: l.keys, groups: manyGroups, rules: baseRules}
	if err := l.fill(g); err != nil {
		return err
	}
	straight, err := l.open(direct, g.etcd)
	if err != nil {
		return err
	}
	s := settings{dataDir: l.newPath("checkpoint")}
	p, err := l.openQuotaproxy(g.etcd, s)
	if err != nil {
		return err
	}
	page := func(page string) func() error { return func() error { return l.fetch(p.admin, page, io.Discard) } }
	reload := func() error {
		// A new rule makes the proxy group every key again.
		s.extraRules++
		if err := os.WriteFile(p.configFile, s.yaml(), 0o600); err != nil {
			return err
		}
		if err := p.proxy.cmd.Process.Signal(syscall.SIGHUP); err != nil {
			return err
		}
		return l.await(p.proxy, func() error {
			_, since, _ := strings.Cut(p.proxy.log(), fmt.Sprintf(`"rule%d"`, s.extraRules-1))
			return contains(since, "configuration reloaded", 1)
		})
	}
	table(fmt.Sprintf("Slowest write during a chore, at %s", g), "Chore", "Takes, s", "Through quotaproxy, ms", "Worst", "Writes over 10 ms", "Direct to etcd meanwhile, ms", "Worst", "Writes over 10 ms", "Peak RSS, MiB")
	// The first save, of every key, begins within checkpointEvery of the start.
	first := chore{"first checkpoint", p, func() error { time.Sleep(3 * checkpointEvery); return nil }}
	if err := l.timeWrites(first, 1, straight, g.objects); err != nil {
		return err
	}
	for _, c := range []chore{
		{"none", p, func() error { time.Sleep(time.Second); return nil }},
		{"scrape", p, page("/metrics")},
		{"`top`", p, page("/api/v1/top?group=namespaces/ns-00001")},
		{"reload", p, reload},
	} {
		if err := l.timeWrites(c, l.fewRounds(), straight, g.objects); err != nil {
			return err
		}
	}

	p.proxy.stop(syscall.SIGTERM)
	if p, err = l.openQuotaproxy(g.etcd, settings{dataDir: l.newPath("checkpoint"), extra: "audit_interval: 1s\nlog: {level: debug}"}); err != nil {
		return err
	}
	audits := 0
	return l.timeWrites(chore{"audit, and the wait for it", p, func() error {
		audits++
		return l.await(p.proxy, func() error { return contains(p.proxy.log(), "audit found the ledger exact", audits) })
	}}, l.heavyRounds(), straight, g.objects)
}

func contains(text, part string, times int) error {
	if strings.Count(text, part) < times {
		return fmt.Errorf("%s has not appeared", part)
	}
	return nil
}

// timeWrites runs one writer through the proxy during c, and one straight to
// etcd, which shows the stalls that are etcd's or the machine's.
func (l *lab) timeWrites(c chore, rounds int, straight *path, o *objects) error {
	all := make([]series, 2)
	for range rounds {
		until, finish := context.WithCancel(l.ctx)
		var group errgroup.Group
		for i, p := range []*path{c.path, straight} {
			group.Go(func() error {
				s, err := l.drivePaced(until, l.newClient(p, i, 2), updates(o, smallValue))
				all[i] = append(all[i], s)
				return err
			})
		}
		group.Go(func() error {
			defer finish()
			return c.run()
		})
		if err := group.Wait(); err != nil {
			return err
		}
	}
	cells := []string{c.name, all[0].each(func(s slice) float64 { return s.took.Seconds() }).median(2)}
	for _, writer := range all {
		slowest := writer.each(func(s slice) float64 { return s.slowest() / 1000 })
		var over, count int
		for _, s := range writer {
			within, _ := slices.BinarySearch(s.latencies, stallLimit+1)
			over, count = over+s.count-within, count+s.count
		}
		cells = append(cells, slowest.median(1), fmt.Sprintf("%.1f", slices.Max(slowest)), fmt.Sprintf("%d of %d", over, count))
	}
	row(append(cells, fmt.Sprintf("%.0f", c.path.proxy.peakMiB()))...)
	return nil
}
