package config_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/quotaproxy/quotaproxy/config"
)

func load(t *testing.T, name, text string, flags *pflag.FlagSet) (*config.Config, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return config.Load(path, flags)
}

const clean = `audit_interval: 90m
quotas:
  - name: a
    prefixes: [/a/]
    mode: hard
    max_bytes: 1536MiB
    max_keys: 5000
  - name: k
    kubernetes: {}
    overrides:
      - {match: "x*", max_write_rate: 2MiB/min, warn_at: 50%}
`

const cleanTOML = `version = 1
audit_interval = "90m"
[[quotas]]
name = "a"
prefixes = ["/a/"]
mode = "hard"
max_bytes = 1_610_612_736
max_keys = 5_000
[[quotas]]
name = "k"
[quotas.kubernetes]
[[quotas.overrides]]
match = "x*"
max_write_rate = "2MiB/min"
warn_at = "50%"
`

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want := config.Default()
	want.AuditInterval = 90 * time.Minute
	want.Quotas = []config.Rule{
		{Name: "a", Prefixes: []string{"/a/"},
			Settings: config.Settings{Mode: "hard", MaxBytes: new(config.Size(1536 << 20)), MaxKeys: new(int64(5000))}},
		{Name: "k", Kubernetes: &config.Kubernetes{}, Overrides: []config.Override{{Match: "x*",
			Settings: config.Settings{MaxWriteRate: &config.Rate{Bytes: 2 << 20, Per: time.Minute}, WarnAt: new(config.Percent(50))}}}},
	}
	with := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	utf16 := "\xff\xfe"
	for _, c := range []byte(clean) {
		utf16 += string([]byte{c, 0})
	}
	for name, text := range map[string]string{
		"clean.yaml":       clean,
		"bom.yaml":         "\ufeff" + clean,
		"crlf.yaml":        with("\n", "\r\n"),
		"utf16.yaml":       utf16,
		"dashes.yaml":      "---\n" + clean + "---\n",
		"bom-dashes.yaml":  "\ufeff---\r\n" + clean,
		"version.yaml":     "version: 1\n" + clean,
		"case.yaml":        with("hard", "HARD", "max_keys", "Max_Keys"),
		"units.yaml":       with("1536MiB", "1.5Gi", "2MiB/min", "2 mib / minute", "50%", "50 %", "90m", "1h 30min"),
		"scalar-list.yaml": with("[/a/]", "/a/", "- {match", "{match"),
		"bare-key.yaml":    with(" {}", ""),
		"quoted.yaml":      with("5000", `"5000"`),
		"null.yaml":        clean + "    max_bytes: null\n",
		"merge.yaml":       with("mode: hard", "<<: {mode: hard, max_keys: 1}"),
		"deep-merge.yaml":  with("kubernetes: {}", "kubernetes: {}\n    <<: [{max_keys: null}, {max_keys: 1}]"),
		"no-extension":     clean,
		"clean.toml":       cleanTOML,
		"windows.TOML":     "\ufeff" + strings.ReplaceAll(cleanTOML, "\n", "\r\n"),
		"tabs.json": "{\n\t\"audit_interval\":\"90m\",\n\t\"quotas\":[\n" +
			`{"name":"a","prefixes":["\/a\/"],"mode":"hard","max_bytes":1610612736,"max_keys":5000},` +
			`{"name":"k","kubernetes":{},"overrides":[{"match":"x*","max_write_rate":"2MiB/min","warn_at":"50%"}]}]}`,
	} {
		got, err := load(t, name, text, nil)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestTextIsKeptAsWritten(t *testing.T) {
	for name, c := range map[string]struct{ text, want string }{
		"number.yaml":  {"quotas: {name: a, prefixes: 1.10}", "1.10"},
		"number.toml":  {"quotas = {name = 'a', prefixes = 1.10}", "1.10"},
		"escapes.json": {"\t{\"quotas\"\n:{\"name\":\"a\",\"prefixes\":\"\\/\\ud83d\\ude00\x7f\u2028\\\":\\u0000\"}}", "/\U0001f600\x7f\u2028\":\x00"},
	} {
		if got, err := load(t, name, c.text, nil); err != nil || got.Quotas[0].Prefixes[0] != c.want {
			t.Errorf("%s: got %+v, %v; want the prefix %q", name, got, err, c.want)
		}
	}
}

func TestAMergeReachesIntoSections(t *testing.T) {
	got, err := config.Parse([]byte("quotas:\n- &a {name: a, kubernetes: {prefix: /a, per: resource}}\n- {<<: *a, name: b, kubernetes: {prefix: /b}}"))
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(&config.Kubernetes{Prefix: []string{"/b"}, Per: "resource"}, got.Quotas[1].Kubernetes); diff != "" {
		t.Error(diff)
	}
}

func TestFaultsNameTheirPlaceAndCause(t *testing.T) {
	const rule = "quotas:\n  - name: a\n    prefixes: [/a/]\n    "
	const kube = "quotas:\n  - name: k\n    kubernetes:\n      "
	const etcdCert = "etcd:\n  tls: {cert_file: c, key_file: k}\n"
	const mutual = "tls: {cert_file: c, key_file: k, client_ca_file: ca}\n"
	for _, c := range []struct{ text, want string }{
		{rule + "max_byte: 1", `:4: rule "a": unknown key "max_byte": did you mean "max_bytes"?`},
		{rule + "maxBytes: 1", `did you mean "max_bytes"?`},
		{"\nzzzzzzzz: 1", `:2: unknown key "zzzzzzzz": the keys here are admin,`},
		{rule + "mode: warn\n    MODE: hard", `:5: rule "a": mode: repeated key: line 4`},
		{rule + "max_bytes: 1,5Gi", `:4: rule "a": max_bytes: size "1,5Gi" has a comma`},
		{"quotas:\n- {name: a, prefixes: /a, max_bytes: 1,5Gi}", `:2: rule "a": unknown key "5Gi"`},
		{rule + "overrides: [{match: x, max_keys: 50,000}]", `:4: rule "a": overrides[0]: unknown key "000"`},
		{rule + "mode:", `:4: rule "a": mode: has no value`},
		{rule + "max_bytes: -1", `:4: rule "a": max_bytes: size "-1" is negative`},
		{rule + "max_bytes: 9999999TiB", `:4: rule "a": max_bytes: size "9999999TiB" is too large`},
		{rule + "max_bytes:", `:4: rule "a": max_bytes: has no value`},
		{rule + "max_keys: -5", `max_keys: "-5" is negative`},
		{rule + "max_keys: 99999999999999999999", `is too large`},
		{rule + "max_keys: 50,000", `is not a whole number`},
		{rule + "mode: strict", `:4: rule "a": mode: "strict" is not warn or hard`},
		{rule + "warn_at: 0.8", `warn_at: "0.8" is not a percentage`},
		{rule + "max_write_rate: 4MiB", `is not a rate`},
		{rule + "reserve: -1", `:4: rule "a": reserve: size "-1" is negative`},
		{rule + "except: /", `:3: rule "a": prefixes[0]: "/a/" can match nothing`},
		{"quotas:\n  - name: a\n    prefixes:\n      - 'orders:{shop}{id}'\n", `:4: rule "a": prefixes[0]: in "orders:{shop}{id}", nothing stands between {shop} and {id}`},
		{rule + "except: /a/x, /a/y", `could be one prefix or several`},
		{rule + "except: “/a/x”", `typographic quotes`},
		{rule + "except:\n      -\n", `except[0]: the entry is empty`},
		{rule + "ranges:\n      - {start: /a, end: /b}\n      - {start: /p, end: /m}", `:6: rule "a": ranges[1]: empty range`},
		{rule + "overrides: [{match: x}]", `overrides[0].match: can match nothing`},
		{rule + "\n  - name: a\n    prefixes: /b/", `:5: rule "a": name: duplicate name`},
		{"quotas:\n  - name: a\n", `:2: rule "a": can match nothing`},
		{"quotas:\n  - prefixes: /a\n", `:2: quotas[0].name: every rule needs a name`},
		{"quotas:\n  - name: a\n    prefixes: [/t/{x}/]\n", `:3: not valid YAML or JSON`},
		{"log:\n\tlevel: info\n", `:2: not valid YAML or JSON: found character that cannot start any token`},
		{"log:\u00a0{}\nreplicas: 1\n", `:2: not valid YAML or JSON: mapping values are not allowed in this context`},
		{"```yaml\nreplicas: 1\n```\n", `:1: not valid YAML or JSON`},
		{"replicas: 1\n# caf\xe9 au lait\n", `:2: not valid YAML or JSON: invalid trailing UTF-8`},
		{kube + "per: pod", `:4: rule "k": kubernetes.per: "pod" is not namespace, label, resource or cluster`},
		{kube + "scope: node", `:4: rule "k": kubernetes.scope: "node" is not namespaced or cluster`},
		{kube + "scope: cluster", `:4: rule "k": kubernetes.scope: "cluster" cannot be combined with per: namespace`},
		{kube + "{per: cluster, scope: cluster, namespaces: a}", `kubernetes.scope: "cluster" cannot be combined with namespaces`},
		{kube + "namespaces: [a, 'b[']", `:4: rule "k": kubernetes.namespaces[1]: "b[" is not a valid glob`},
		{kube + "except_namespaces: Team/a", `kubernetes.except_namespaces[0]: "Team/a" can match nothing`},
		{kube + "{namespaces: [ci-1, 'x*'], except_namespaces: ['ci-*', 'x*']}", `all of its namespaces are left out`},
		{kube + "except_namespaces: '*'", `all of its namespaces are left out`},
		{kube + "namespaces: [" + strings.Repeat("a*, ", 101) + "]", `kubernetes.namespaces[100]: more than 100 globs`},
		{kube + "per: label\napiserver: {}", `:4: rule "k": kubernetes.per: per: label needs label beside it`},
		{kube + "per: label\n      label: team", `:4: rule "k": kubernetes.per: labels come from the Kubernetes API, so the file needs an apiserver section`},
		{kube + "per: label\n      label: a=b", `:5: rule "k": kubernetes.label: "a=b" is not the name of a label`},
		{kube + "label: team", `:4: rule "k": kubernetes.label: cannot be combined with per: namespace`},
		{kube + "{per: label, label: team, scope: cluster}", `kubernetes.scope: "cluster" cannot be combined with per: label`},
		{kube + "{per: label, label: team, prefix: '/{c}'}", `kubernetes.prefix: * and {name} cannot be combined with labels`},
		{kube + "{}\n    overrides:\n    - labels: plan in large", `:6: rule "k": overrides[0].labels: "plan in large" is not a label selector`},
		{kube + "{}\n    overrides: [{labels: ' '}]", `overrides[0].labels: " " is not a label selector, such as "plan=large" or "plan in (large, xl)": it names no label`},
		{kube + "{}\n    overrides: [{labels: " + strings.Repeat("a", 20000) + "}]", `overrides[0].labels: the selector is longer than 16KiB`},
		{kube + "{}\n    overrides:\n    - labels: plan=large", `:6: rule "k": overrides[0].labels: labels come from the Kubernetes API`},
		{kube + "per: resource\n    overrides: [{labels: plan}]", `overrides[0].labels: selects namespaces, so it needs a kubernetes rule with per: namespace`},
		{rule + "overrides: [{labels: plan}]", `overrides[0].labels: selects namespaces`},
		{kube + "{}\n  - {name: l, kubernetes: {prefix: /c2, per: label, label: team}}\napiserver: {rule: k}", `:5: rule "l": kubernetes.prefix: labels come from one API server`},
		{kube + "prefix: '/{c}'\napiserver: {}", `:5: apiserver.rule: the kubernetes rules span several clusters`},
		{"apiserver: {max_keys: 5}", `:1: apiserver.max_keys: caps ResourceQuotas, which are read only with apiserver.rule`},
		{kube + "events: some", `kubernetes.events:`},
		{kube + "resources: [pods, nodes]", `:4: rule "k": kubernetes.resources[1]: "nodes" can match nothing: keys spell it minions`},
		{kube + "per: cluster\napiserver: {rule: k}", `:5: apiserver.rule: rule "k" must be a kubernetes rule with per: namespace`},
		{"apiserver: {rule: x}", `no rule under quotas is named "x"`},
		{"new_key: 1\nversion: 2", `:2: version: the file is of version 2`},
		{"replicas: 1\n---\nreplicas: 2", `:2: a second document`},
		{"replicas: 3000000000", `:1: replicas: must be from 1`},
		{"audit_interval: 6", `is not a duration`},
		{"listen: http://127.0.0.1:1", `listen: "http://127.0.0.1:1" is not an address`},
		{"etcd: {endpoints: ['ftp://x']}", `etcd.endpoints[0]: "ftp://x" is not a URL`},
		{"etcd: {endpoints: 'https://u:secret@etcd:2379'}", `:1: etcd.endpoints[0]: a URL cannot carry a user`},
		{"etcd: {endpoints: 'http://etcd:2379/v3'}", `"2379/v3" is not a port`},
		{"etcd: {endpoints: 'etcd:0'}", `"0" is not a port`},
		{"etcd: {endpoints: 'unix:etcd.sock'}", `is not a URL like`},
		{"etcd: {username: u}", `needs password_file`},
		{"tls: {cert_file: c}", `tls.cert_file: needs key_file`},
		{"log: &a {<<: *a}", `nested too deeply`},
		{"just text", `expected settings`},
		{etcdCert, `:1: etcd.forward.identity: must be set when etcd.tls has a certificate`},
		{etcdCert + "  forward: {identity: shared}", `:3: etcd.forward.identity: "shared" needs tls.client_ca_file`},
		{etcdCert + "  forward: {identity: client, certs_dir: d}", `"client" needs tls.client_ca_file`},
		{mutual + etcdCert + "  forward: {identity: client}", `"client" needs etcd.forward.certs_dir`},
		{"#" + strings.Repeat(" ", 8<<20), `larger than 8MiB`},
	} {
		_, err := load(t, "q.yaml", c.text, nil)
		if err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), "q.yaml") {
			t.Errorf("%.200s\n got: %v\nwant: %s", c.text, err, c.want)
		}
	}
}

func TestTOMLFaultsHaveLines(t *testing.T) {
	for text, want := range map[string]string{
		cleanTOML + "mod = 'hard'":      `q.toml:16: rule "k": overrides[0]: unknown key "mod": did you mean "mode"?`,
		cleanTOML + "match = 'y'":       `q.toml:16: rule "k": overrides[0].match: repeated key: line 13`,
		"[log]\n[log]\n":                `q.toml:2: log: repeated key`,
		"replicas = 1\nlisten = oops\n": `q.toml:2: not valid TOML`,
	} {
		if _, err := load(t, "q.toml", text, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestFlagsBeatVariablesBeatTheFile(t *testing.T) {
	flags := pflag.NewFlagSet("serve", pflag.ContinueOnError)
	flags.String("listen", "default:1", "")
	flags.String("admin-listen", "default:2", "")
	flags.String("data-dir", "default", "")
	flags.StringSlice("endpoints", nil, "")
	if err := flags.Parse([]string{"--listen=flag:1", "--endpoints=a:1,b:2"}); err != nil {
		t.Fatal(err)
	}
	t.Setenv("QUOTAPROXY_LISTEN", "variable:1")
	t.Setenv("QUOTAPROXY_ADMIN_LISTEN", "variable:2")
	t.Setenv("QUOTAPROXY_LIMITS_MAX_REQUEST_BYTES", "2 mib")
	const file = "listen: file:1\nadmin: {listen: 'file:2'}\ndata_dir: file\nreplicas: 2"
	got, err := load(t, "q.yaml", file, flags)
	if err != nil {
		t.Fatal(err)
	}
	want := config.Default()
	want.Listen, want.Admin.Listen, want.DataDir, want.Replicas = "flag:1", "variable:2", "file", 2
	want.Etcd.Endpoints, want.Limits.MaxRequestBytes = []string{"a:1", "b:2"}, 2<<20
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}

	t.Setenv("QUOTAPROXY_REPLICAS", "many")
	if _, err := load(t, "q.yaml", file, nil); err == nil || !strings.HasPrefix(err.Error(), "QUOTAPROXY_REPLICAS: ") {
		t.Errorf("the error does not blame the variable: %v", err)
	}
}

func TestExamplesLoadAndMarshalBack(t *testing.T) {
	paths, err := filepath.Glob("examples/*.yaml")
	if err != nil || len(paths) < 4 {
		t.Fatalf("examples: %v, %v", paths, err)
	}
	for _, path := range paths {
		want, err := config.Load(path, nil)
		if err != nil || len(want.Quotas) == 0 {
			t.Errorf("%s: %v", path, err)
			continue
		}
		asYAML, yamlErr := yaml.Marshal(want)
		asJSON, jsonErr := json.Marshal(want)
		if yamlErr != nil || jsonErr != nil {
			t.Fatal(yamlErr, jsonErr)
		}
		for _, data := range [][]byte{asYAML, asJSON} {
			if got, err := config.Parse(data); err != nil || !cmp.Equal(want, got) {
				t.Errorf("%s does not read back: %v\n%s", path, err, data)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(clean))
	f.Add([]byte("quotas: [&r {name: a, ranges: {start: a, end: \"\\0\"}}, {<<: *r, name: b, prefixes: !!binary /w==}]"))
	f.Fuzz(func(t *testing.T, data []byte) {
		want, err := config.Parse(data)
		if err != nil {
			return
		}
		again, err := yaml.Marshal(want)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := config.Parse(again); err != nil || !cmp.Equal(want, got) {
			t.Errorf("does not read back: %v\n%s", err, again)
		}
	})
}
