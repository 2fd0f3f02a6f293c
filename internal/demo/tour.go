package demo

import (
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// tour makes real calls through the proxy and prints what came of them.
type tour struct {
	out      io.Writer
	client   *clientv3.Client
	enforcer *enforce.Enforcer
}

// A step puts key with a size of kib, or deletes it if kib is 0.
type step struct {
	heading string
	key     string
	kib     int
}

var steps = []step{
	{"Writes that fit pass untouched.", "/t/globex/catalog", 300},
	{"", "/t/acme/orders", 60},
	{"From 80% of its limit a group shows a warning.", "/t/acme/invoices", 25},
	{"In hard mode, a write that does not fit is refused.", "/t/acme/photos", 30},
	{"A delete always passes, and makes room at once.", "/t/acme/orders", 0},
	{"", "/t/acme/photos", 30},
	{"In warn mode the write passes, and is counted and logged.", "/t/initech/reports", 130},
}

func (t *tour) give(ctx context.Context) error {
	if err := t.enforcer.CatchUp(ctx); err != nil {
		return err
	}
	fmt.Fprintf(t.out, "quotaproxy is running in front of an embedded etcd of %s, with these rules:\n\n  %s\n", keyspace.FormatSize(etcdQuota),
		strings.ReplaceAll(strings.TrimSpace(rules), "\n", "\n  "))
	for _, s := range steps {
		if s.heading != "" {
			fmt.Fprintf(t.out, "\n%s\n", s.heading)
		}
		if err := t.take(ctx, s); err != nil {
			return fmt.Errorf("%s: %w", s.key, err)
		}
	}
	return t.runAway(ctx)
}

func (s step) op() (op clientv3.Op, call string) {
	if s.kib == 0 {
		return clientv3.OpDelete(s.key), "del " + s.key
	}
	return clientv3.OpPut(s.key, strings.Repeat("x", s.kib<<10-len(s.key))), fmt.Sprintf("put %s (%dKiB)", s.key, s.kib)
}

func (t *tour) take(ctx context.Context, s step) error {
	op, call := s.op()
	_, err := t.client.Do(ctx, op)
	if status.Code(err) == codes.ResourceExhausted {
		t.showRefusal(call, err)
		return nil
	}
	if err == nil {
		err = t.enforcer.CatchUp(ctx)
	}
	if err != nil {
		return err
	}
	_, _, groups := t.enforcer.Explain([]byte(s.key))
	for _, g := range groups {
		fmt.Fprintf(t.out, "  %-32s done     %s holds %s of %s: %s\n",
			call, g.Name, keyspace.FormatSize(g.Bytes), keyspace.FormatSize(g.Limits.MaxBytes), g.State)
	}
	return nil
}

func (t *tour) showRefusal(call string, refusal error) {
	fmt.Fprintf(t.out, "  %-32s refused\n    %s\n", call, status.Convert(refusal).Message())
}

func (t *tour) suggest(program, proxyURL, adminURL, etcdURL string) {
	encode := func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }
	fmt.Fprintf(t.out, `
The usage page is at %[3]s. Try next, in another terminal:

  %[1]s usage --admin %[3]s
  %[1]s top tenants/acme --admin %[3]s
  %[1]s quota set tenants/acme --max-bytes 1MiB --for 5m --endpoints %[4]s
  %[1]s scan --endpoints %[4]s
  %[1]s reclaim --endpoints %[4]s
  etcdctl --endpoints %[2]s put /t/acme/greeting hello
  curl %[2]s/v3/kv/put -d '{"key": "%[5]s", "value": "%[6]s"}'

Serving until Ctrl-C.
`, program, proxyURL, adminURL, etcdURL, encode("/t/acme/greeting"), encode("hello"))
}
