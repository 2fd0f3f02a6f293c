// Command bench measures quotaproxy beside etcd's own proxies, as real processes
// on loopback, and prints Markdown tables. README.md has the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"
)

type options struct {
	etcd, quotaproxy string
	apiServer        string
	against          []string
	brakeless        []string // those of against that have no brake
	seats            int
	update           []string
	rounds           int
	slice            time.Duration
	keys             int
	profiles         string
	only             string
}

type section struct {
	name string
	run  func(*lab) error
}

var sections = []section{
	{"configs", benchConfigs}, // while this process is small: Linux starts a child's peak at its parent's
	{"targets", benchTargets},
	{"requests", benchRequests},
	{"loud", benchLoudNeighbour},
	{"kube", benchKubernetes},
	{"replicas", benchReplicas},
	{"large", benchLargeRanges},
	{"intake", benchIntake},
	{"outages", benchOutages},
	{"watch", benchWatchers},
	{"neighbour", benchNeighbour},
	{"scale", benchScale},
	{"stalls", benchStalls},
	{"deletes", benchWideDeletes},
	{"backlog", benchBacklogs},
	{"uneven", benchUnevenScans},
	{"reports", benchReports},
}

func main() {
	var o options
	flag.StringVar(&o.etcd, "etcd", ".tools/etcd/3.7/etcd", "etcd 3.7's `program`")
	flag.StringVar(&o.quotaproxy, "quotaproxy", "bin/quotaproxy", "quotaproxy's `program`")
	flag.Func("against", "another quotaproxy `program` for the sections requests, loud and kube to compare with; may be repeated", func(program string) error {
		o.against = append(o.against, program)
		return nil
	})
	flag.Func("against-old", "as -against, for a `program` that has no brake", func(program string) error {
		o.against, o.brakeless = append(o.against, program), append(o.brakeless, program)
		return nil
	})
	flag.StringVar(&o.apiServer, "kube-apiserver", "kube-apiserver", "kube-apiserver's `program`")
	flag.IntVar(&o.seats, "seats", 8, "max_concurrency in the loud section")
	flag.Func("update", "a Markdown `file` in which each table replaces the one with its caption; may be repeated", func(file string) error {
		o.update = append(o.update, file)
		return nil
	})
	flag.IntVar(&o.rounds, "rounds", 31, "slices for each path; longer measurements take a fraction of it")
	flag.DurationVar(&o.slice, "slice", 100*time.Millisecond, "length of a slice")
	flag.IntVar(&o.keys, "keys", 1_000_000, "keys in the large ledger")
	flag.StringVar(&o.profiles, "profiles", "", "`directory` for quotaproxy's CPU profiles; taking them slows it")
	flag.StringVar(&o.only, "only", "", "in the targets section, measure only the rows that have this `text`")
	flag.Usage = func() {
		fmt.Fprintf(os.Stderr, "usage: bench [flags] [%s]...\n", strings.Join(sectionNames(), "|"))
		flag.PrintDefaults()
	}
	flag.Parse()
	if err := run(o, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func sectionNames() (names []string) {
	for _, s := range sections {
		names = append(names, s.name)
	}
	return names
}

func run(o options, chosen []string) error {
	switch {
	case runtime.GOOS != "linux":
		return errors.New("CPU time and memory are read from Linux's /proc")
	case o.rounds < 1 || o.slice <= 0:
		return errors.New("-rounds and -slice must be positive")
	case o.keys < 10*manyGroups:
		return fmt.Errorf("-keys must be at least %d", 10*manyGroups)
	}
	for _, name := range chosen {
		if !slices.Contains(sectionNames(), name) {
			return fmt.Errorf("no section %q: want %s", name, strings.Join(sectionNames(), ", "))
		}
	}
	// The load shares the cores with what it measures, so it should collect seldom.
	debug.SetGCPercent(400)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	fmt.Printf("%s, %d cores, %s. %d rounds of %s; medians, with quartiles in brackets.\n",
		procField("/proc/cpuinfo", "model name"), runtime.NumCPU(), runtime.Version(), o.rounds, o.slice)
	for _, s := range sections {
		if len(chosen) > 0 && !slices.Contains(chosen, s.name) {
			continue
		}
		began, stolen := time.Now(), stolenTime()
		if err := inLab(ctx, o, s.run); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		share := (stolenTime() - stolen).Seconds() / time.Since(began).Seconds() / float64(runtime.NumCPU())
		fmt.Printf("\nSection %s took %.0f s, and the hypervisor %.1f%% of the cores.\n", s.name, time.Since(began).Seconds(), 100*share)
		if err := updateFiles(o.update...); err != nil {
			return err
		}
	}
	return nil
}
