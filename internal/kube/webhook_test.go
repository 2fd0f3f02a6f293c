package kube

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	admissionv1 "k8s.io/api/admission/v1"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/accounting/follower"
	"github.com/quotaproxy/quotaproxy/internal/certtest"
	"github.com/quotaproxy/quotaproxy/internal/enforce"
	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

const testLimit = 100 << 10

// startEnforcer follows a real etcd that holds keys of the given sizes.
func startEnforcer(t *testing.T, sizes map[string]int) *enforce.Enforcer {
	t.Helper()
	etcd := etcdtest.Start(t)
	for key, size := range sizes {
		if _, err := etcd.Client.Put(t.Context(), key, strings.Repeat("x", size-len(key))); err != nil {
			t.Fatal(err)
		}
	}
	return followEtcd(t, etcd.URL)
}

func followEtcd(t *testing.T, url string) *enforce.Enforcer {
	t.Helper()
	rules := namespaceRules(t, keyspace.Settings{Mode: new(keyspace.Hard), MaxBytes: new(int64(testLimit))},
		keyspace.Override{Match: "watched", Settings: keyspace.Settings{Mode: new(keyspace.Warn)}},
		keyspace.Override{Match: "few", Settings: keyspace.Settings{MaxKeys: new(int64(1))}})
	enforcer := enforce.New(enforce.Options{Rules: rules, Replicas: 1, Log: zap.NewNop()})
	source := follower.New(follower.Options{Conn: etcdtest.Conn(t, url), Sink: enforcer, Log: zap.NewNop(), RulesChanged: func() {}})
	var running sync.WaitGroup
	running.Go(func() { source.Run(t.Context()) })
	running.Go(func() { enforcer.Run(t.Context(), source) })
	t.Cleanup(running.Wait)
	etcdtest.Eventually(t, "the ledger", func() error {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		return enforcer.CatchUp(ctx)
	})
	return enforcer
}

// startWebhook returns a function that posts to /validate over TLS.
func startWebhook(t *testing.T, enforcer *enforce.Enforcer) func(body io.Reader) (int, []byte) {
	t.Helper()
	ca := certtest.NewCA(t)
	pair, address := ca.Issue("webhook", "127.0.0.1"), etcdtest.FreeAddr(t)
	stop, err := Start(Options{Enforcer: enforcer, Log: zap.NewNop(), Config: config.APIServer{
		Rule: "namespaces", Kubeconfig: filepath.Join(t.TempDir(), "absent"),
		Webhook: config.Webhook{Listen: address, CertFile: pair.CertFile, KeyFile: pair.KeyFile},
	}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stop)
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: ca.ClientTLS(nil), ExpectContinueTimeout: etcdtest.Patience}}
	return func(body io.Reader) (int, []byte) {
		request, _ := http.NewRequest(http.MethodPost, "https://"+address+"/validate", body)
		request.Header.Set("Expect", "100-continue") // so that an early refusal is read, not reset
		response, err := client.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		reply, _ := io.ReadAll(response.Body)
		return response.StatusCode, reply
	}
}

func reviewOf(request string) string {
	return `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {"uid": "u1", ` + request + `}}`
}

func TestWebhookVerdicts(t *testing.T) {
	enforcer := startEnforcer(t, map[string]int{
		"/registry/configmaps/full/old":    testLimit,
		"/registry/configmaps/near/old":    90 << 10,
		"/registry/configmaps/watched/old": 2 * testLimit,
		"/registry/configmaps/few/old":     100,

		"/registry/apiextensions.k8s.io/customresourcedefinitions/widgets.example.com": 100,
	})
	post := startWebhook(t, enforcer)
	const (
		allowed, denied = "", "quotaproxy: quota exceeded"
		full            = "namespaces/full uses 100KiB of 100KiB in etcd; writes past the limit are refused"
		old, fresh      = `"name": "old"`, `"name": "new"`
	)
	for _, test := range []struct {
		name, operation, resource, namespace, metadata string
		kibibytes                                      int
		denial, warning                                string
	}{
		{"plenty of room", "CREATE", "/configmaps/", "empty", fresh, 1, allowed, ""},
		{"crossing warn_at", "CREATE", "/configmaps/", "empty", fresh, 85, allowed, "0B of 100KiB in etcd, and this write adds about 85"},
		{"near the limit", "CREATE", "/configmaps/", "near", fresh, 9, allowed, "namespaces/near uses 90KiB of 100KiB"},
		{"nothing was reserved", "CREATE", "/configmaps/", "near", `"name": "other"`, 9, allowed, "90KiB of 100KiB"},
		{"only the JSON is too large", "CREATE", "/secrets/", "near", fresh, 9, allowed, "90KiB of 100KiB"},
		{"too large", "CREATE", "/secrets/", "near", fresh, 11, denied, ""},
		{"a generated name", "CREATE", "/configmaps/", "full", `"generateName": "old"`, 1, denied, ""},
		{"a custom resource", "CREATE", "example.com/widgets/", "full", fresh, 1, denied, ""},
		{"too many keys", "CREATE", "/configmaps/", "few", fresh, 0, denied, ""},
		{"an update at max_keys", "UPDATE", "/configmaps/", "few", old, 1, allowed, "1 of 1 keys"},
		{"warn mode", "CREATE", "/configmaps/", "watched", fresh, 1, allowed, "200KiB of 100KiB in etcd; the limit is not enforced"},
		{"a duplicate", "CREATE", "/configmaps/", "full", old, 200, allowed, full},
		{"a pod in the reserve", "CREATE", "/pods/", "full", fresh, 4, allowed, full},
		{"an update in the reserve", "UPDATE", "/configmaps/", "full", old, 104, allowed, full},
		{"an update that grows too much", "UPDATE", "/configmaps/", "full", old, 200, denied, ""},
		{"a status that grows too much", "UPDATE", "/configmaps/status", "full", old, 200, denied, ""},
		{"an update of an unknown key", "UPDATE", "/configmaps/", "full", fresh, 200, allowed, full},
		{"a terminating object", "UPDATE", "/configmaps/", "full", old + `, "deletionTimestamp": "2026-01-01T00:00:00Z"`, 200, allowed, full},
		{"a delete", "DELETE", "/configmaps/", "full", old, 200, allowed, ""},
		{"an eviction", "CREATE", "/pods/eviction", "full", fresh, 200, allowed, ""},
		{"a token", "CREATE", "/serviceaccounts/token", "full", fresh, 1, allowed, ""},
		{"an access review", "CREATE", "authorization.k8s.io/localsubjectaccessreviews/", "full", fresh, 1, allowed, ""},
		{"an aggregated API", "CREATE", "example.com/gadgets/", "full", fresh, 1, allowed, ""},
	} {
		for _, dryRun := range []bool{false, true} {
			resource := strings.Split(test.resource, "/")
			data := strings.Repeat("a", test.kibibytes<<10)
			if resource[1] == "secrets" {
				data = base64.StdEncoding.EncodeToString([]byte(data))
			}
			code, reply := post(strings.NewReader(reviewOf(fmt.Sprintf(
				`"operation": %q, "resource": {"group": %q, "resource": %q}, "subResource": %q, "namespace": %q, "dryRun": %v,
				"object": {"metadata": {%s}, "data": {"a": %q}}`,
				test.operation, resource[0], resource[1], resource[2], test.namespace, dryRun, test.metadata, data))))
			var review admissionv1.AdmissionReview
			if err := json.Unmarshal(reply, &review); err != nil || code != http.StatusOK || review.Response.UID != "u1" {
				t.Fatalf("%s: %d %s", test.name, code, reply)
			}
			response, warnings := review.Response, strings.Join(review.Response.Warnings, "\n")
			switch {
			case response.Allowed != (test.denial == allowed),
				!response.Allowed && (response.Result.Code != http.StatusForbidden || !strings.HasPrefix(response.Result.Message, test.denial)),
				!strings.Contains(warnings, test.warning), test.warning == "" && warnings != "":
				t.Errorf("%s: %s", test.name, reply)
			}
		}
	}
}

// admits posts a review of the ConfigMap full/a, with data of the given sizes.
func admits(t *testing.T, post func(io.Reader) (int, []byte), fields string, size, oldSize int) bool {
	t.Helper()
	object := func(size int) string {
		return `{"metadata": {"name": "a"}, "data": {"a": "` + strings.Repeat("a", size) + `"}}`
	}
	if oldSize > 0 {
		fields += `, "oldObject": ` + object(oldSize)
	}
	code, reply := post(strings.NewReader(reviewOf(fields + `, "resource": {"resource": "configmaps"}, "namespace": "full", "object": ` + object(size))))
	var review admissionv1.AdmissionReview
	if err := json.Unmarshal(reply, &review); err != nil || code != http.StatusOK {
		t.Fatalf("%d %s", code, reply)
	}
	return review.Response.Allowed
}

func TestADenialCountsAsARefusalUnlessItIsADryRun(t *testing.T) {
	enforcer := startEnforcer(t, map[string]int{"/registry/configmaps/full/old": testLimit})
	post := startWebhook(t, enforcer)
	for _, dryRun := range []bool{true, false, true} {
		if admits(t, post, fmt.Sprintf(`"operation": "CREATE", "dryRun": %v`, dryRun), 1, 0) {
			t.Fatal("admitted to a full namespace")
		}
	}
	if group, _, _ := enforcer.Group("namespaces/full"); group.Rejected != 1 {
		t.Errorf("%d refusals counted, want 1", group.Rejected)
	}
}

func TestAnObjectStoredMoreCompactlyThanReviewedMayShrink(t *testing.T) {
	post := startWebhook(t, startEnforcer(t, map[string]int{"/registry/configmaps/full/a": testLimit}))
	const reviewed = 2 * testLimit
	for change, want := range map[int]bool{-1000: true, 0: true, 1000: true, 20_000: false} {
		if got := admits(t, post, `"operation": "UPDATE"`, reviewed+change, reviewed); got != want {
			t.Errorf("a change of %d bytes: admitted is %v", change, got)
		}
	}
}

func TestADuplicateThatTheLedgerLacksIsAdmitted(t *testing.T) {
	etcd := etcdtest.Start(t)
	link := etcdtest.NewLink(t, etcd.URL)
	post := startWebhook(t, followEtcd(t, link.URL))
	link.Freeze()
	if _, err := etcd.Client.Put(t.Context(), "/registry/configmaps/full/a", "x"); err != nil {
		t.Fatal(err)
	}
	// The answer must be the same whenever the link thaws; this is late enough to test the lag.
	defer time.AfterFunc(300*time.Millisecond, link.Resume).Stop()
	if !admits(t, post, `"operation": "CREATE"`, 2*testLimit, 0) {
		t.Error(`denied, where the API server would have said "already exists"`)
	}
}

func TestWebhookRefusesBadReviews(t *testing.T) {
	post := startWebhook(t, enforce.New(enforce.Options{Rules: namespaceRules(t, keyspace.Settings{}), Log: zap.NewNop()}))
	valid := reviewOf(`"operation": "CREATE", "resource": {"resource": "pods"}, "object": {"metadata": {"name": "a"}}`)
	for name, test := range map[string]struct {
		body string
		want int
	}{
		"valid, before there is a ledger": {valid, http.StatusOK},
		"empty":                           {"", http.StatusBadRequest},
		"cut short":                       {valid[:len(valid)-5], http.StatusBadRequest},
		"another version":                 {strings.Replace(valid, "/v1", "/v1beta1", 1), http.StatusBadRequest},
		"no request":                      {`{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}`, http.StatusBadRequest},
		"no object":                       {reviewOf(`"operation": "CREATE"`), http.StatusBadRequest},
		"an object that is a list":        {reviewOf(`"operation": "CREATE", "object": [1]`), http.StatusBadRequest},
		"endless nesting":                 {reviewOf(`"object": ` + strings.Repeat("[", 1<<20)), http.StatusBadRequest},
		"oversized":                       {valid + strings.Repeat(" ", maxReviewBytes), http.StatusRequestEntityTooLarge},
	} {
		if code, reply := post(strings.NewReader(test.body)); code != test.want {
			t.Errorf("%s: %d %s, want %d", name, code, reply, test.want)
		}
	}
	unannounced := io.MultiReader(strings.NewReader(strings.Repeat(" ", maxReviewBytes+1)))
	if code, reply := post(unannounced); code != http.StatusRequestEntityTooLarge {
		t.Errorf("oversized, with no length: %d %s", code, reply)
	}
}

func TestStartReportsAnAddressInUse(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	_, err = Start(Options{Log: zap.NewNop(), Config: config.APIServer{Webhook: config.Webhook{Listen: taken.Addr().String()}}})
	if err == nil || !strings.Contains(err.Error(), "apiserver.webhook") {
		t.Errorf("got %v", err)
	}
}

func TestLimitsStayUntilTheFirstList(t *testing.T) {
	enforcer := enforce.New(enforce.Options{Rules: namespaceRules(t, keyspace.Settings{}), Log: zap.NewNop()})
	enforcer.SetQuotas(map[string]keyspace.NamespaceQuota{"namespaces/a": {MaxBytes: 5, MaxKeys: keyspace.NoLimit}})
	core, logs := observer.New(zap.WarnLevel)
	synctest.Test(t, func(t *testing.T) {
		stop, err := Start(Options{Enforcer: enforcer, Log: zap.New(core), Config: config.APIServer{
			Rule: "namespaces", Kubeconfig: filepath.Join(t.TempDir(), "absent"),
		}})
		if err != nil {
			t.Fatal(err)
		}
		defer stop()
		time.Sleep(100 * applyPause) // the fake clock moves only when every loop has done its work
	})
	if all := logs.All(); len(all) == 0 || !strings.Contains(fmt.Sprint(all[0].ContextMap()), "absent") {
		t.Errorf("want a complaint about the kubeconfig, and logged %v", all)
	}
	if got := enforcer.Policy().Limits("namespaces/a").MaxBytes; got != 5 {
		t.Errorf("the limit became %d", got)
	}
}
