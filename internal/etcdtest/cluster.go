package etcdtest

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"go.etcd.io/etcd/server/v3/embed"
)

// StartCluster runs three members, etcd-0 to etcd-2, until the test ends.
func StartCluster(t testing.TB, options ...func(*embed.Config)) []*Etcd {
	t.Helper()
	members, initial := make([]*Etcd, 3), make([]string, 3)
	for i := range members {
		members[i] = configure(t, append([]func(*embed.Config){func(cfg *embed.Config) {
			cfg.Name = fmt.Sprint("etcd-", i)
			cfg.TickMs, cfg.ElectionMs = 50, 1000 // so that a busy machine keeps its leader
		}}, options...))
		initial[i] = members[i].Config.Name + "=" + members[i].Config.AdvertisePeerUrls[0].String()
	}
	var started sync.WaitGroup
	for _, m := range members {
		m.Config.InitialCluster = strings.Join(initial, ",")
		started.Go(m.Restart) // none is ready before it has a quorum
	}
	if started.Wait(); t.Failed() {
		t.FailNow()
	}
	for _, m := range members {
		m.Client = Client(t, m.URL)
	}
	return members
}
