//go:build e2e

package flood

import (
	"context"
	"fmt"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
)

// flood is one way for a client to fill etcd.
type flood struct {
	name   string
	quota  int64
	prefix string // of all its keys
	// write makes the nth write of the flood.
	write func(ctx context.Context, c *clientv3.Client, n int) error
}

func doing(op func(n int) clientv3.Op) func(context.Context, *clientv3.Client, int) error {
	return func(ctx context.Context, c *clientv3.Client, n int) error {
		_, err := c.Do(ctx, op(n))
		return err
	}
}

// batch makes each write of a flood a Txn of many puts.
func batch(put func(n int) clientv3.Op) func(int) clientv3.Op { return batchOf(100, put) }

func batchOf(puts int, put func(n int) clientv3.Op) func(int) clientv3.Op {
	return func(n int) clientv3.Op {
		ops := make([]clientv3.Op, puts)
		for i := range ops {
			ops[i] = put(puts*n + i)
		}
		return clientv3.OpTxn(nil, ops, nil)
	}
}

func rewriting(key string, size func(n int) int) func(context.Context, *clientv3.Client, int) error {
	return doing(func(n int) clientv3.Op { return etcdtest.Put(key, size(n)) })
}

var floods = []flood{
	{"rewrites 200 kB", 64 * mib, "/t/loud/", rewriting("/t/loud/key", func(int) int { return 200_000 })},
	{"rewrites 1.4 MB", 64 * mib, "/t/loud/", rewriting("/t/loud/key", func(int) int { return 1_400_000 })},
	{"rewrites ever larger", 64 * mib, "/t/loud/", rewriting("/t/loud/key", func(n int) int { return 100 + n*12_000%1_400_000 })},
	{"rewrites ever shorter", 64 * mib, "/t/loud/", rewriting("/t/loud/key", func(n int) int { return 400_000 - n%100_000 })},
	{"rewrites in 15 namespaces", 64 * mib, "/registry/example.com/", doing(func(n int) clientv3.Op {
		return etcdtest.Put(fmt.Sprintf("/registry/example.com/widgets/ns%d/w", n%15), 200_000)
	})},
	{"creates and deletes", 64 * mib, "/t/loud/", func(ctx context.Context, c *clientv3.Client, n int) error {
		key := fmt.Sprint("/t/loud/", n)
		if _, err := c.Do(ctx, etcdtest.Put(key, 500_000)); err != nil {
			return err
		}
		_, err := c.Delete(ctx, key)
		return err
	}},
	{"patches a pod", 64 * mib, "/registry/pods/loud/", rewriting("/registry/pods/loud/p", func(n int) int { return 200_000 + n%2 })},
	{"patches what is stuck on a finalizer", 64 * mib, "/registry/configmaps/loud/", doing(func(int) clientv3.Op {
		return clientv3.OpPut("/registry/configmaps/loud/c",
			`{"metadata":{"deletionTimestamp":"2026-01-01T00:00:00Z"},"data":"`+strings.Repeat("x", 200_000)+`"}`)
	})},
	{"repeats a large value with ignore_value", 64 * mib, "/t/loud/", doing(func(n int) clientv3.Op {
		if n%100 == 99 {
			return etcdtest.Put("/t/loud/large/key", 400_000)
		}
		return clientv3.OpPut("/t/loud/large/key", "", clientv3.WithIgnoreValue())
	})},
	{"writes tiny keys", 8 * mib, "/t/l/", doing(batch(func(n int) clientv3.Op { return etcdtest.Put(fmt.Sprintf("/t/l/%06x", n), 12) }))},
	{"invents tenants", 16 * mib, "/t/new", doing(func(n int) clientv3.Op { return etcdtest.Put(fmt.Sprintf("/t/new%d/key", n), 20_000) })},
	{"piles up cluster-scoped objects", 16 * mib, "/registry/example.com/", doing(func(n int) clientv3.Op {
		return etcdtest.Put(fmt.Sprint("/registry/example.com/reports/", n), 20_000)
	})},
	{"piles up keys in no group", 16 * mib, "/stray/", doing(batch(func(n int) clientv3.Op { return etcdtest.Put(fmt.Sprint("/stray/", n), 2100) }))},
	{"renews system leases", 16 * mib, "/registry/leases/kube-system/", doing(func(n int) clientv3.Op {
		return etcdtest.Put(fmt.Sprint("/registry/leases/kube-system/", n%50), 4000)
	})},
	{"leaks leases", mib, "", func(ctx context.Context, c *clientv3.Client, _ int) error {
		_, err := c.Grant(ctx, 3600)
		return err
	}},
}
