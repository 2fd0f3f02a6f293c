package checkpoint

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"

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

var version3 = "00000003000000d5282f85e00000000000000009fedcba9876543210c61e47ca" +
	"01000c2f612f6f6e65d8040a01060674776fb0090e0402086e732f61880e04e807010502086e732f620114080e0406000600000a286408086e732f61" +
	"0028640a020c6c0980d46100000004106e732f610a616c6cf80a0a8c010000000000000000000000000000086e732f62090000000000000000000000" +
	"000000000003000c2f612f6f6e6502060674776f800a1208120406000800000a286408086e732f610028640a020c6c1606616c6c000c6c0980d461b0" +
	"090202086e732f61e80702086e732f620000000000000000000000000000000000"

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

// newestSaves adds what only version 3 can hold.
func newestSaves() (first, second accounting.State) {
	first, second = goldenSaves()
	pile, gone := accounting.Taking{Growth: 700}, accounting.Taking{Growth: -5}
	pile.AddHistory(5, 70)
	first.Tightness = accounting.Tightness{Found: 800_000, Takings: map[string]accounting.Taking{"ns/a\nall": pile, "ns/b": gone}}
	second.Tightness = accounting.Tightness{Found: 800_000, Copies: accounting.Usage{Bytes: 600, Keys: 1}, Promised: map[string]int64{"ns/a": 500}, Takings: map[string]accounting.Taking{"ns/a\nall": pile}}
	inner := accounting.Remnant{Group: "all", Revision: 6, Tombstones: true, Inner: true, Bytes: 6, Footprint: 60}
	second.History = second.History.WithRemnants(append(slices.Collect(first.History.Remnants(0)), inner))
	return first, second
}

func unhex(t *testing.T, text string) []byte {
	value, err := hex.DecodeString(text)
	must(t, err)
	return value
}

// plantFile returns a data directory whose file has the given content.
func plantFile(t *testing.T, content []byte) string {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, fileName), content, 0o600))
	return dir
}

// plantGeneration returns data directories with a generation of the given
// content: one that was closed, and one as a crash leaves it.
func plantGeneration(t *testing.T, content map[string]string) (closed, crashed string) {
	closed, crashed = t.TempDir(), t.TempDir()
	path := filepath.Join(closed, "quotaproxy-checkpoint-00000001")
	db, err := badger.Open(badger.DefaultOptions(path).WithLogger(nil).WithSyncWrites(true).WithNumCompactors(0).WithBlockCacheSize(0).
		WithMemTableSize(memTableBytes).WithValueThreshold(2 * blockBytes).WithValueLogFileSize(1 << 20).WithCompression(options.None))
	must(t, err)
	for _, key := range slices.Sorted(maps.Keys(content)) {
		must(t, db.Update(func(txn *badger.Txn) error { return txn.Set([]byte(key), unhex(t, content[key])) }))
	}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
		if logs, _ := filepath.Glob(filepath.Join(path, "*.mem")); len(logs) == 1 {
			break
		} else if time.Now().After(deadline) {
			t.Fatal("badger wrote no table")
		}
	}
	must(t, os.CopyFS(crashed, os.DirFS(closed)))
	must(t, db.Close())
	return closed, crashed
}

// asVersion2 cuts a file into the content of a generation.
func asVersion2(t *testing.T, path string) map[string]string {
	file, err := os.ReadFile(path)
	must(t, err)
	h, err := decodeHead(file[:headBytes])
	must(t, err)
	content := map[string]string{}
	h.Version, h.Length = 2, 0
	for block := range slices.Chunk(file[headBytes:], blockBytes) {
		content[string(binary.BigEndian.AppendUint32([]byte("block"), h.Length))] = hex.EncodeToString(block)
		h.Length++
	}
	content["head"] = hex.EncodeToString(h.encode())
	return content
}

func TestWritesVersion3(t *testing.T) {
	s, _ := open(t, t.TempDir())
	first, second := newestSaves()
	must(t, s.Save(first, clusterID))
	must(t, s.Save(second, clusterID))
	if got, err := os.ReadFile(s.path); hex.EncodeToString(got) != version3 {
		t.Errorf("wrote %x, %v", got, err)
	}
}

func TestReadsEveryVersion(t *testing.T) {
	_, want := newestSaves()
	wantLoad(t, plantFile(t, unhex(t, version3)), want)
	_, want = goldenSaves()
	for _, content := range []map[string]string{version2, version1} {
		closed, crashed := plantGeneration(t, content)
		wantLoad(t, closed, want)
		wantLoad(t, crashed, want)
		want.History = accounting.History{}
	}
}

func TestTheFirstSaveReplacesAGeneration(t *testing.T) {
	dir, _ := plantGeneration(t, version2)
	s, _ := open(t, dir)
	state := newStory(10).next(10)
	must(t, s.Save(state, clusterID))
	s.Close()
	if left, _ := os.ReadDir(dir); len(left) != 1 {
		t.Errorf("the directory holds %v", left)
	}
	wantLoad(t, dir, state)
}

func TestSaysWhyItCannotLoad(t *testing.T) {
	for at, want := range map[int]string{3: "newer format", 19: "head fails its checksum", headBytes + 5: "log fails its checksum"} {
		content := unhex(t, version3)
		if content[at]++; at == 3 {
			content = head{Version: formatVersion + 1}.encode()
		}
		s, logs := open(t, plantFile(t, content))
		if _, _, ok := s.Load(); ok || !strings.Contains(fmt.Sprint(logs.FilterFieldKey("error").All()[0].ContextMap()), want) || metric(t, s, "failures_total") != 1 {
			t.Errorf("ok = %t, want a failure that says %q; log: %v", ok, want, logs.All())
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
