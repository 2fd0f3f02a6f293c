package main

import (
	"fmt"
	"io"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

// benchReports starts the proxy afresh for each row, since a peak never falls.
func benchReports(l *lab) error {
	g := &ledger{keys: l.keys / 5, groups: l.keys / 5}
	if err := l.fill(g); err != nil {
		return err
	}
	table(fmt.Sprintf("Usage of %s groups", withCommas(g.groups)), "Callers at once", "Peak RSS before, MiB", "After", "All answered in, s")
	for _, callers := range []int{1, 8, 32} {
		p, err := l.openQuotaproxy(g.etcd, settings{})
		if err != nil {
			return err
		}
		before, began := p.proxy.peakMiB(), time.Now()
		var calls errgroup.Group
		for range callers {
			calls.Go(func() error { return l.fetch(p.admin, "/api/v1/usage", io.Discard) })
		}
		if err := calls.Wait(); err != nil {
			return err
		}
		row(fmt.Sprint(callers), fmt.Sprintf("%.0f", before), fmt.Sprintf("%.0f", p.proxy.peakMiB()), fmt.Sprintf("%.1f", time.Since(began).Seconds()))
		p.proxy.stop(syscall.SIGKILL)
	}
	return nil
}
