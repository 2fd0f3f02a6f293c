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

// These are the whole content of a checkpoint after goldenSaves, which had no
// history in version 1. Released versions have written these formats: if the
// newest must change, raise formatVersion.
var version1 = map[string]string{
	"block\x00\x00\x00\x00": "01000c2f612f6f6e65d8040a" + "01060674776fb0090e" + "0402086e732f61880e04e80701" + "0502086e732f620114",
	"block\x00\x00\x00\x01": "03000c2f612f6f6e65" + "02060674776f800a12",
	"head":                  "00000001" + "00000002" + "a91b2285" + "0000000000000009" + "fedcba9876543210" + "473b96eb",
}

var version2 = map[string]string{
	"block\x00\x00\x00\x00": version1["block\x00\x00\x00\x00"] + "060e04060006" + "00000a2864" + "04086e732f61002864" + "06020c6c",
	"block\x00\x00\x00\x01": version1["block\x00\x00\x00\x01"] + "061204060600",
	"head":                  "00000002" + "00000002" + "2cd77b9c" + "0000000000000009" + "fedcba9876543210" + "61292dce",
}

func goldenSaves() (first, second accounting.State) {
	first = accounting.State{
		Index: accounting.NewIndex(), Revision: 7,
		Floors: map[string]accounting.Floor{"ns/a": {Level: accounting.Usage{Bytes: 900, Keys: 2}, Limit: accounting.Usage{Bytes: 500, Keys: keyspace.NoLimit}}},
		Quotas: map[string]keyspace.NamespaceQuota{"ns/b": {MaxBytes: keyspace.NoLimit, MaxKeys: 10}},
	}
	first.Index.Set([]byte("/a/one"), accounting.Entry{Size: 300, ModRevision: 5})
	first.Index.Set([]byte("/a/two"), accounting.Entry{Size: 600, ModRevision: 7})
	first.History = accounting.History{Revision: 7, Since: 2, Compacted: 3}.WithRemnants([]accounting.Remnant{
		{Group: "", Revision: 5, Bytes: 20, Footprint: 70},
		{Group: "ns/a", Revision: 5, Bytes: 20, Footprint: 70},
		{Group: "ns/a", Revision: 6, Tombstones: true, Bytes: 6, Footprint: 60},
	})
	second = first
	second.History.Revision = 9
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

func TestWritesVersion2(t *testing.T) {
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
	if fmt.Sprint(got) != fmt.Sprint(version2) {
		t.Errorf("wrote %#v", got)
	}
}

func TestReadsEveryVersion(t *testing.T) {
	_, want := goldenSaves()
	wantLoad(t, plant(t, version2, func(string, []byte) {}), want)
	want.History = accounting.History{}
	wantLoad(t, plant(t, version1, func(string, []byte) {}), want)
}

func TestSaysWhyItCannotLoad(t *testing.T) {
	for _, c := range []struct {
		key  string
		at   int
		want string
	}{
		{"head", 3, "newer format 3"},
		{"head", 19, "head fails its checksum"},
		{"block\x00\x00\x00\x01", 5, "log fails its checksum"},
	} {
		s, logs := open(t, plant(t, version2, func(key string, value []byte) {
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
	for _, text := range version2 {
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
		e.history(accounting.History{}, state.History)
		again, err := decode(bytes.NewReader(e.buf), int64(len(e.buf)))
		must(t, err)
		wantState(t, again, state)
	})
}
