package main

import (
	"fmt"
	"slices"
)

type workload struct {
	name, resource string
	size           int
	request        func(o *objects, size int) request
}

var workloads = []workload{
	{"Txn of 4 KiB", "configmaps", largeValue, updates},
	{"Put of 256 B", "secrets", smallValue, puts},
	{"Range of one key", "pods", smallValue, reads},
}

func benchRequests(l *lab) error {
	paths, err := l.openEach(slices.Concat(routes, l.otherBuilds()))
	if err != nil {
		return err
	}
	for _, w := range workloads {
		var requests []request
		for _, p := range paths {
			o, err := l.createObjects(p.etcd, w.resource, 6400, 100, w.size)
			if err != nil {
				return err
			}
			requests = append(requests, w.request(o, w.size))
		}
		for _, clients := range []int{manyClients, 1} {
			if err := l.compareRequests(w.name, clients, paths, requests); err != nil {
				return err
			}
		}
	}
	table("Memory after these requests", "Path", "Peak RSS, MiB")
	for _, p := range paths[1:] {
		row(string(p.route), fmt.Sprintf("%.0f", p.proxy.peakMiB()))
	}
	return nil
}

func (l *lab) compareRequests(name string, clients int, paths []*path, requests []request) error {
	measure := func(i int) (slice, error) {
		s, err := l.drive(paths[i], clients, requests[i])
		if err != nil {
			return s, err
		}
		return s, l.compact(paths[i].etcd)
	}
	all, err := l.alternate(len(paths), measure)
	if err != nil {
		return err
	}
	if clients == 1 {
		reportLatency(name+", 1 client", all[:len(routes)])
	} else {
		reportThroughput(fmt.Sprintf("%s, %d clients", name, clients), all[:len(routes)])
	}
	ours := slices.Index(routes, quotaproxy)
	if len(l.against) > 0 {
		reportAgainst(all[ours], l.against, all[len(routes):])
	}
	return l.profile(paths[ours], fmt.Sprint(name, " ", clients), func() error {
		_, err := l.drive(paths[ours], clients, requests[ours])
		return err
	})
}

func reportThroughput(title string, all []series) {
	peer := all[slices.Index(routes, grpcProxy)]
	table(title, "Path", "Requests/s", "× grpc-proxy", "Proxy CPU, µs", "× grpc-proxy", "× in total", "etcd CPU, µs", "p50, µs", "p99, µs")
	for i, s := range all {
		rate, cpu := s.each(slice.perSecond), s.each(slice.proxyMicros)
		cpuCells := []string{cpu.median(0), cpu.over(peer.each(slice.proxyMicros)).spread(2), s.totalCPUOver(peer)}
		if routes[i] == direct {
			cpuCells = []string{"–", "–", "–"}
		}
		row(string(routes[i]), rate.median(0), rate.over(peer.each(slice.perSecond)).spread(2), cpuCells[0], cpuCells[1], cpuCells[2],
			s.each(slice.etcdMicros).median(0), s.each(slice.p50).median(0), s.each(slice.p99).median(0))
	}
}

func reportLatency(title string, all []series) {
	base := all[slices.Index(routes, direct)].each(slice.p50)
	peer := all[slices.Index(routes, grpcProxy)].each(slice.p50)
	table(title, "Path", "Requests/s", "p50, µs", "Added, µs", "× grpc-proxy", "p99, µs", "Proxy CPU, µs", "etcd CPU, µs")
	for i, s := range all {
		added := s.each(slice.p50).minus(base)
		row(string(routes[i]), s.each(slice.perSecond).median(0), s.each(slice.p50).median(0), added.median(0), added.over(peer.minus(base)).spread(2),
			s.each(slice.p99).median(0), s.each(slice.proxyMicros).median(0), s.each(slice.etcdMicros).median(0))
	}
}

func reportAgainst(ours series, programs []string, theirs []series) {
	table("quotaproxy as a multiple of", "Program", "Requests/s", "Proxy CPU", "In total", "etcd CPU", "p50")
	for i, s := range theirs {
		ratio := func(figure func(slice) float64) string { return ours.each(figure).over(s.each(figure)).spread(3) }
		row(programs[i], ratio(slice.perSecond), ratio(slice.proxyMicros), ours.totalCPUOver(s), ratio(slice.etcdMicros), ratio(slice.p50))
	}
}
