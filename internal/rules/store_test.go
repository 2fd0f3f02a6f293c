package rules

import (
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

func change(name string, settings config.Settings, prefixes ...string) keyspace.Rule {
	return config.Rule{Name: name, Prefixes: prefixes, Settings: settings}.Keyspace()
}

func maxBytes(n config.Size) config.Settings { return config.Settings{MaxBytes: &n} }

func set(t *testing.T, s *Store, change keyspace.Rule, ttl time.Duration) {
	t.Helper()
	if _, err := s.Set(t.Context(), change, ttl); err != nil {
		t.Error(err)
	}
}

func TestStore(t *testing.T) {
	etcd := etcdtest.Start(t)
	store, ctx := NewStore(etcdtest.Conn(t, etcd.URL)), t.Context()

	t.Run("a change keeps what it leaves out", func(t *testing.T) {
		set(t, store, change("billing", config.Settings{MaxKeys: new(int64(5))}), 0)
		set(t, store, change("billing", maxBytes(2048), "/billing/"), 0)
		set(t, store, change("billing", config.Settings{Mode: "hard"}), 0)
		reply, err := etcd.Client.Get(ctx, "/quotaproxy/rules/billing")
		if err != nil || len(reply.Kvs) != 1 {
			t.Fatal(reply, err)
		}
		const want = `{"version":1,"rule":{"name":"billing","prefixes":["/billing/"],"mode":"hard","max_bytes":"2KiB","max_keys":5}}`
		if got := string(reply.Kvs[0].Value); got != want {
			t.Errorf("stored %s\n  want %s", got, want)
		}
		if entries, err := store.Get(ctx, "billing"); err != nil || len(entries) != 1 {
			t.Errorf("Get: %+v, %v", entries, err)
		}
	})

	t.Run("concurrent changes all land", func(t *testing.T) {
		want := config.Settings{Mode: "hard", MaxBytes: new(config.Size(1)), MaxKeys: new(int64(2)), WarnAt: new(config.Percent(3))}
		var writers sync.WaitGroup
		for _, s := range []config.Settings{{Mode: want.Mode}, {MaxBytes: want.MaxBytes}, {MaxKeys: want.MaxKeys}, {WarnAt: want.WarnAt}} {
			writers.Go(func() { set(t, store, change("t/a", s), 0) })
		}
		writers.Wait()
		entries, err := store.Get(ctx, "t/a")
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff([]Entry{{Kind: KindOverride, Rule: change("t/a", want)}}, entries); diff != "" {
			t.Error(diff)
		}
	})

	t.Run("delete", func(t *testing.T) {
		set(t, store, change("t/b", maxBytes(1)), 0)
		set(t, store, change("t/b", maxBytes(2)), time.Hour)
		if err := store.DeleteTemporary(ctx, "t/b"); err != nil {
			t.Fatal(err)
		}
		if entries, err := store.Get(ctx, "t/b"); err != nil || len(entries) != 1 || entries[0].Temporary() {
			t.Errorf("Get: %+v, %v", entries, err)
		}
		set(t, store, change("t/b", maxBytes(2)), time.Hour)
		if err := store.Delete(ctx, "t/b"); err != nil {
			t.Fatal(err)
		}
		if err := store.Delete(ctx, "t/b"); !errors.Is(err, ErrNotFound) {
			t.Errorf("a second Delete: %v", err)
		}
	})

	t.Run("a bad change writes nothing", func(t *testing.T) {
		before, err := store.List(ctx)
		if err != nil {
			t.Fatal(err)
		}
		for want, bad := range map[string]keyspace.Rule{
			"nothing to set":         {Name: "x"},
			"negative":               change("x", maxBytes(-1)),
			"a name is made of":      change("x/y", maxBytes(1), "/x/"),
			"nothing stands between": change("x", maxBytes(1), "/x**"),
			"not UTF-8":              change("x", maxBytes(1), "/\xff"),
			"is a glob":              change("t/*", maxBytes(1)),
			"starts with a rule":     change("/t/acme", maxBytes(1)),
			"as `quotaproxy usag":    change("t/a\n", maxBytes(1)),
		} {
			if _, err := store.Set(ctx, bad, 0); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %s", err, want)
			}
		}
		if after, err := store.List(ctx); err != nil || after.Revision != before.Revision {
			t.Errorf("revision %d became %d: %v", before.Revision, after.Revision, err)
		}
	})

	t.Run("a malformed entry is named and can be deleted", func(t *testing.T) {
		for value, want := range map[string]string{
			`{"version":1,"rule":`: "not a JSON object",
			`{"version":1,"rule":{"name":"x","prefixes":"/x","mode":"strict"}}`: "not warn or hard",
			`{"rule":{}}`:             `needs "version"`,
			`{"version":2,"other":1}`: "of version 2",
			`{"version":1,"rule":{"name":"y","prefixes":"/y"}}`:              "its key says",
			`{"version":1,"rule":{"name":"x","prefixes":"/x","max_byte":1}}`: `did you mean "max_bytes"`,
		} {
			if _, err := etcd.Client.Put(ctx, "/quotaproxy/rules/x", value); err != nil {
				t.Fatal(err)
			}
			if _, err := store.Get(ctx, "x"); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want %s", value, err, want)
			}
			if err := store.Delete(ctx, "x"); err != nil {
				t.Error(err)
			}
		}
	})
}
