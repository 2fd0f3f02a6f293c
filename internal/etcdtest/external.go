package etcdtest

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"go.etcd.io/etcd/server/v3/embed"
)

// startExternal runs the program of the chosen version with cfg's settings.
func startExternal(t testing.TB, cfg *embed.Config) (stop func()) {
	t.Helper()
	flags, err := flagsFor(cfg)
	if err != nil {
		t.Fatal(err)
	}
	log, err := os.Create(filepath.Join(t.TempDir(), "etcd.log"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	cmd := exec.Command(Program(t, "etcd"), flags...)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = []string{}, log, log, DieWithParent()
	if err := cmd.Start(); err != nil {
		t.Fatalf("start etcd: %v", err)
	}
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // the outcome stays in ProcessState
		close(exited)
	}()
	stop = func() {
		_ = cmd.Process.Kill() // fails only if it has exited
		<-exited
	}
	t.Cleanup(stop)

	// The log answers whatever certificate or login the client ports demand.
	Eventually(t, "etcd "+Version()+" to serve", func() error {
		text, err := os.ReadFile(log.Name())
		select {
		case <-exited:
			t.Fatalf("etcd %s: %v\n%s", Version(), cmd.ProcessState, text)
		default:
		}
		if strings.Count(string(text), "serving client traffic") < len(cfg.ListenClientUrls) {
			return errors.Join(err, fmt.Errorf("its log ends: %s", text[max(0, len(text)-2000):]))
		}
		return nil
	})
	return stop
}

// flagsFor turns cfg into flags that every supported version takes. A changed
// setting that it has no flag for is an error, so that no test loses one unawares.
func flagsFor(cfg *embed.Config) ([]string, error) {
	names := map[string]string{
		"Name": "name", "Dir": "data-dir", "InitialCluster": "initial-cluster",
		"ListenClientUrls": "listen-client-urls", "AdvertiseClientUrls": "advertise-client-urls",
		"ListenPeerUrls": "listen-peer-urls", "AdvertisePeerUrls": "initial-advertise-peer-urls",
		"TickMs": "heartbeat-interval", "ElectionMs": "election-timeout", "UnsafeNoFsync": "unsafe-no-fsync",
		"BcryptCost": "bcrypt-cost", "AuthToken": "auth-token", "QuotaBackendBytes": "quota-backend-bytes",
		"BackendBatchLimit": "backend-batch-limit",
		"MaxRequestBytes":   "max-request-bytes", "MaxConcurrentStreams": "max-concurrent-streams",
		"EnableGRPCGateway": "enable-grpc-gateway",
	}
	tls := cfg.ClientTLSInfo
	flags := []string{
		"--cert-file=" + tls.CertFile, "--key-file=" + tls.KeyFile,
		"--trusted-ca-file=" + tls.TrustedCAFile, fmt.Sprint("--client-cert-auth=", tls.ClientCertAuth),
	}
	given, defaults := reflect.ValueOf(cfg).Elem(), reflect.ValueOf(embed.NewConfig()).Elem()
	for i := range given.NumField() {
		field := given.Type().Field(i)
		switch name, known := names[field.Name]; {
		case known:
			flags = append(flags, "--"+name+"="+flagValue(given.Field(i)))
		case !field.IsExported(), field.Name == "ClientTLSInfo", field.Name == "ZapLoggerBuilder", field.Name == "ServerFeatureGate":
		case !reflect.DeepEqual(given.Field(i).Interface(), defaults.Field(i).Interface()):
			return nil, fmt.Errorf("etcdtest has no flag for embed.Config.%s", field.Name)
		}
	}
	return flags, nil
}

func flagValue(v reflect.Value) string {
	urls, isList := reflect.TypeAssert[[]url.URL](v)
	if !isList {
		return fmt.Sprint(v)
	}
	texts := make([]string, len(urls))
	for i := range urls {
		texts[i] = urls[i].String()
	}
	return strings.Join(texts, ",")
}
