package checkpoint

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	"github.com/dgraph-io/badger/v4"

	"github.com/quotaproxy/quotaproxy/internal/accounting"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// version1 is the whole content of a checkpoint after goldenSaves. Released
// versions have written this format: if it must change, raise formatVersion.
var version1 = map[string]string{
	"block\x00\x00\x00\x00": "01000c2f612f6f6e65d8040a" + "01060674776fb0090e" + "0402086e732f61880e04e80701" + "0502086e732f620114",
	"block\x00\x00\x00\x01": "03000c2f612f6f6e65" + "02060674776f800a12",
	"head":                  "00000001" + "00000002" + "a91b2285" + "0000000000000009" + "fedcba9876543210" + "473b96eb",
}

func goldenSaves() (first, second accounting.State) {
	first = accounting.State{
		Index: accounting.NewIndex(), Revision: 7,
		Floors: map[string]accounting.Floor{"ns/a": {Level: accounting.Usage{Bytes: 900, Keys: 2}, Limit: accounting.Usage{Bytes: 500, Keys: keyspace.NoLimit}}},
		Quotas: map[string]keyspace.NamespaceQuota{"ns/b": {MaxBytes: keyspace.NoLimit, MaxKeys: 10}},
	}
	first.Index.Set([]byte("/a/one"), accounting.Entry{Size: 300, ModRevision: 5})
	first.Index.Set([]byte("/a/two"), accounting.Entry{Size: 600, ModRevision: 7})
	second = first
	second.Index, second.Revision = first.Index.Clone(), 9
	second.Index.Delete([]byte("/a/one"))
	second.Index.Set([]byte("/a/two"), accounting.Entry{Size: 640, ModRevision: 9, Terminating: true})
	return first, second
}

// plant writes a checkpoint from its raw content.
func plant(t *testing.T, content map[string]string, edit func(key string, value []byte)) string {
	dir := t.TempDir()
	s, _ := open(t, dir)
	must(t, s.nextGeneration())
	for key, text := range content {
		value, err := hex.DecodeString(text)
		must(t, err)
		edit(key, value)
		must(t, s.current.put([]byte(key), value))
	}
	must(t, s.Close())
	return dir
}

func TestWritesVersion1(t *testing.T) {
	s, _ := open(t, t.TempDir())
	first, second := goldenSaves()
	must(t, s.Save(first, clusterID))
	must(t, s.Save(second, clusterID))
	got := map[string]string{}
	must(t, s.current.db.View(func(txn *badger.Txn) error {
		entries := txn.NewIterator(badger.DefaultIteratorOptions)
		defer entries.Close()
		for entries.Rewind(); entries.Valid(); entries.Next() {
			value, err := entries.Item().ValueCopy(nil)
			must(t, err)
			got[string(entries.Item().Key())] = hex.EncodeToString(value)
		}
		return nil
	}))
	if fmt.Sprint(got) != fmt.Sprint(version1) {
		t.Errorf("wrote %#v", got)
	}
}

func TestReadsVersion1(t *testing.T) {
	_, want := goldenSaves()
	wantLoad(t, plant(t, version1, func(string, []byte) {}), want)
}

func TestSaysWhyItCannotLoad(t *testing.T) {
	for _, c := range []struct {
		key  string
		at   int
		want string
	}{
		{"head", 3, "newer format 2"},
		{"head", 19, "head fails its checksum"},
		{"block\x00\x00\x00\x01", 5, "log fails its checksum"},
	} {
		s, logs := open(t, plant(t, version1, func(key string, value []byte) {
			if key == c.key {
				value[c.at]++
			}
		}))
		if _, _, ok := s.Load(); ok || !strings.Contains(fmt.Sprint(logs.FilterFieldKey("error").All()[0].ContextMap()), c.want) || metric(t, s, "failures_total") != 1 {
			t.Errorf("ok = %t, want a failure that says %q; log: %v", ok, c.want, logs.All())
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, text := range version1 {
		log, err := hex.DecodeString(text)
		must(f, err)
		f.Add(log)
	}
	f.Fuzz(func(t *testing.T, log []byte) {
		state, err := decode(bytes.NewReader(log), int64(len(log)))
		if err != nil {
			return
		}
		var e encoder
		for change := range accounting.Diff(accounting.NewIndex(), state.Index) {
			e.change(change)
		}
		e.floors(state.Floors)
		e.quotas(state.Quotas)
		again, err := decode(bytes.NewReader(e.buf), int64(len(e.buf)))
		must(t, err)
		wantState(t, again, state)
	})
}
