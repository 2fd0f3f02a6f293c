package certfile_test

import (
	"os"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/quotaproxy/quotaproxy/internal/certtest"
	"github.com/quotaproxy/quotaproxy/internal/proxy/certfile"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, file string) []byte {
	t.Helper()
	data, err := os.ReadFile(file)
	must(t, err)
	return data
}

func TestPairChangesOnlyWhenWhole(t *testing.T) {
	ca := certtest.NewCA(t)
	files, next := ca.Issue("old"), ca.Issue("new")
	core, warnings := observer.New(zap.WarnLevel)
	pair, err := certfile.LoadPair(files.CertFile, files.KeyFile, nil, zap.New(core))
	must(t, err)
	want := func(step, name string, warned int) {
		t.Helper()
		for range 3 {
			if got := pair.Current().Leaf.Subject.CommonName; got != name || warnings.Len() != warned {
				t.Fatalf("%s: %q after %d warnings, want %q after %d", step, got, warnings.Len(), name, warned)
			}
		}
	}

	must(t, os.Remove(files.CertFile))
	want("no certificate", "old", 1)
	must(t, os.WriteFile(files.CertFile, read(t, next.CertFile)[:100], 0o600))
	want("half a certificate", "old", 2)
	must(t, os.WriteFile(files.CertFile, read(t, next.CertFile), 0o600))
	want("the old key", "old", 3)
	must(t, os.WriteFile(files.KeyFile, read(t, next.KeyFile), 0o600))
	want("both files", "new", 3)
}

func TestPoolIgnoresATruncatedBundle(t *testing.T) {
	first, second := certtest.NewCA(t), certtest.NewCA(t)
	one := read(t, first.File)
	bundle := append(read(t, first.File), read(t, second.File)...)
	must(t, os.WriteFile(first.File, bundle, 0o600))
	pool, err := certfile.LoadPool(first.File, zap.NewNop())
	must(t, err)
	both := pool.Current()

	must(t, os.WriteFile(first.File, bundle[:len(bundle)-100], 0o600))
	if !pool.Current().Equal(both) {
		t.Error("a truncated bundle lost a CA")
	}
	must(t, os.WriteFile(first.File, append(one, "# ------ a comment ------\n"...), 0o600))
	if !pool.Current().Equal(first.ClientTLS(nil).RootCAs) {
		t.Error("the second CA was not dropped")
	}
}
