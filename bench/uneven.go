package main

import (
	"fmt"
	"syscall"
)

const (
	unevenSmallKeys = 20_000
	unevenValue     = 1 << 20
)

// benchUnevenScans starts on small keys that are followed by large values, which
// etcd's RangeStream puts into one message.
func benchUnevenScans(l *lab) error {
	table("A first start on 20,000 small keys, then values of 1 MiB", "Large values", "Ready, s", "Peak RSS, MiB", "etcd's before, MiB", "After")
	for _, large := range []int{20, 400} {
		e, err := l.startEtcd()
		if err != nil {
			return err
		}
		if _, err := l.createObjects(e, "configmaps", unevenSmallKeys, 10, smallValue); err != nil {
			return err
		}
		if _, err := l.createObjects(e, "secrets", large, 10, unevenValue); err != nil {
			return err
		}
		before := e.peakMiB()
		var ready, peaks sample
		for range l.heavyRounds() {
			p, err := l.timeStart(e, settings{}, &ready)
			if err != nil {
				return err
			}
			peaks = append(peaks, p.proxy.peakMiB())
			p.proxy.stop(syscall.SIGKILL)
		}
		row(fmt.Sprint(large), ready.median(2), peaks.median(0), fmt.Sprintf("%.0f", before), fmt.Sprintf("%.0f", e.peakMiB()))
		e.stop(syscall.SIGKILL)
	}
	return nil
}
