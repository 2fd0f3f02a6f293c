//go:build e2e

package deploy

import (
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
)

func TestInstallUpgradeAndUninstall(t *testing.T) {
	t.Parallel()
	c := newControlPlane(t)
	c.boot()
	pristine, manifest, proxy := c.files(), read(t, c.path(apiServerFile)), "https://"+c.listen
	rules := c.rules("50KiB")
	wantText(t, c.command("install", "-c", rules, "--dry-run").OK(), "Switch kube-apiserver from "+c.etcd+" to "+proxy, "hard")
	c.command("install", "-c", rules).Fails("nothing was changed: answer y")
	if !maps.Equal(c.files(), pristine) {
		t.Fatal("a plan changed files")
	}

	asked := c.command("install", "-c", rules)
	asked.Stdin = "y\n"
	asked.OK()
	c.wantEtcdServers(proxy)
	c.wantMounted()
	c.wantProtected()
	c.mirror(podFile, "node")
	wantText(t, read(t, c.path(configFile)), "# Agreed with the teams.")
	wantText(t, read(t, c.path("systemctl.log")), "daemon-reload\nenable --now quotaproxy-kubeadm.path\n")
	harness.Quotaproxy(t, "verify", "--config", c.path(configFile), "--admin", c.admin).OK()

	t.Log("A second run changes nothing, and new rules restart nothing.")
	installed := c.files()
	c.command("install", "-y").OK()
	c.command("install", "-y", "-c", rules).OK()
	if !maps.Equal(c.files(), installed) {
		t.Errorf("the files were %v, and are %v", installed, c.files())
	}
	c.command("install", "-y", "-c", c.rules("100KiB")).OK()
	awaitVerdict(t, c.plane, "Warning")
	wantText(t, read(t, c.path(configFile+".old")), "50KiB")
	if a, b := c.startsOf("quotaproxy"), c.startsOf("kube-apiserver"); a != 1 || b != 2 {
		t.Errorf("the proxy was started %d times, and kube-apiserver %d times", a, b)
	}

	t.Log("Neither an expired admin.conf nor a wrong address takes a healthy node off the proxy.")
	admin := read(t, c.path("etc/kubernetes/admin.conf"))
	write(t, c.path("etc/kubernetes/admin.conf"), regexp.MustCompile(`client-certificate-data: .*\s+client-key-data: .*`).ReplaceAllString(admin, "token: expired"))
	c.command("install", "-y").Fails("admin.conf cannot be used")
	write(t, c.path("etc/kubernetes/admin.conf"), admin)
	c.command("uninstall", "-y", "--etcd-servers=https://"+etcdtest.FreeAddr(t)).Fails("not where the way back leads")

	t.Log("An upgrade that does not start is taken back. One that does replaces the image.")
	pod := read(t, c.path(podFile))
	broken := c.command("install", "-y", "--image", "missing:v2").Start()
	c.awaitStart("quotaproxy", 2)
	if broken.Stop() != 1 || read(t, c.path(podFile)) != pod {
		t.Errorf("the pod is not the earlier one")
	}
	wantText(t, broken.Logs(), "Everything was put back")
	c.wantEtcdServers(proxy)
	next := c.command("install", "-y")
	next.Program = c.path("next-release")
	must(t, writeProgram(next.Program, []byte(read(t, harness.Binary(t))+"v2")))
	next.OK()
	image := c.pod(podFile).Spec.Containers[0].Image
	if held := run(t, c.path("images"), "find", ".", "-type", "f", "-printf", `%P %M\n`); strings.Contains(pod, image) || !strings.HasPrefix(held, filepath.Base(image)+" -rwx") || strings.Count(held, "\n") != 1 {
		t.Errorf("the pod runs %s, and the node holds\n%s", image, held)
	}

	t.Log("The flag outlives kubeadm's rewrite, but an edit by hand stands.")
	earlier := c.pod(apiServerFile).Annotations
	c.render("control-plane apiserver", "kube-apiserver.yaml")
	c.keep().OK()
	c.wantEtcdServers(proxy)
	if maps.Equal(c.pod(apiServerFile).Annotations, earlier) {
		t.Error("kubeadm would wait in vain for a new pod")
	}
	c.edit(apiServerFile, "--etcd-servers="+proxy, "--etcd-servers="+c.etcd)
	c.keep().OK()
	c.wantEtcdServers(c.etcd)
	c.edit(apiServerFile, "--etcd-servers="+c.etcd, "--etcd-servers="+proxy)

	t.Log("The way back needs neither the proxy nor the API, and lasts.")
	c.awaitAPI()
	c.mirror(podFile, "other")
	keep := c.keep()
	keep.Args[1] = strings.Replace(keep.Args[1], c.path("opt/quotaproxy/bin/quotaproxy"), harness.Binary(t), 1)
	c.shun("component: quotaproxy")
	write(t, c.path(configFile), read(t, c.path(configFile))+": [")
	wantText(t, c.command("uninstall", "-y").OK(), "still runs on other")
	keep.OK()
	if got := read(t, c.path(apiServerFile)); got != manifest {
		t.Errorf("the manifest was\n%s\nand is\n%s", manifest, got)
	}
	c.wantOnly(pristine, configFile+".old")
	wantText(t, read(t, c.path(configFile+".old")), "100KiB")
	if _, err := os.Stat(c.path("var/lib/quotaproxy")); err == nil || c.clusterObjects() != 3 {
		t.Errorf("the data folder gives %v, and the other node has %d of its objects", err, c.clusterObjects())
	}
	kubectl(t, c.plane, "", "delete pod -n kube-system quotaproxy-other --force")
	c.command("uninstall", "-y").OK()
	if c.clusterObjects() != 0 {
		t.Error("the last node left the rights or the webhook")
	}
	wantText(t, kubectl(t, c.plane, "", "get configmaps -n team-a"), "first")
}

// The node has no certificate of etcd's, and no key of its CA.
func TestInstallWithExternalEtcd(t *testing.T) {
	t.Parallel()
	c := newControlPlane(t)
	etcd := c.pod("etc/kubernetes/manifests/etcd.yaml").Spec.Containers[0].Command[1:]
	must(t, os.Remove(c.path("etc/kubernetes/manifests/etcd.yaml")))
	must(t, os.Remove(c.pki("etcd/ca.key")))
	harness.StartProcess(t, "etcd", harness.EtcdProgram(t, "etcd"), etcd...)
	c.edit(apiServerFile, c.etcd, c.etcd+","+strings.Replace(c.etcd, "127.0.0.1", "localhost", 1))
	c.boot()
	pristine, manifest, rules := c.files(), read(t, c.path(apiServerFile)), c.rules("50KiB")
	wantPutBack := func(said string, parts ...string) {
		t.Helper()
		wantText(t, said, append(parts, "Everything was put back")...)
		if c.wantOnly(pristine); read(t, c.path(apiServerFile)) != manifest {
			t.Errorf("the manifest is now\n%s", read(t, c.path(apiServerFile)))
		}
		kubectl(t, c.plane, "", "get --raw=/readyz")
	}

	t.Log("A pod that does not come leaves kube-apiserver alone.")
	wantPutBack(c.command("install", "-y", "-c", rules, "--image=missing", "--timeout=1s").Fails("the proxy did not become ready").Stderr, "it is not running")
	if c.startsOf("kube-apiserver") != 1 {
		t.Error("kube-apiserver was restarted")
	}

	t.Log("An API server that does not come gets its flags back.")
	c.shun("--etcd-servers=https://" + c.listen)
	wantPutBack(c.command("install", "-y", "-c", rules, "--timeout=20s").Fails("kube-apiserver did not become ready").Stderr)

	t.Log("A run that is killed after the switch is finished by the next.")
	killed := c.command("install", "-y", "-c", rules).Start()
	c.awaitText(apiServerFile, c.listen)
	c.command("uninstall", "-y").Fails(`another "quotaproxy kubeadm" is at work`)
	killed.Kill()
	c.shun("")
	c.command("install", "-y").OK()
	c.wantMounted()
	c.wantProtected()

	switched := c.flags("kube-apiserver", "^--etcd-")
	// kubeadm's own configuration may name the proxy, but not its CA file.
	for _, rewritten := range []string{manifest, regexp.MustCompile("etcd-servers=.*").ReplaceAllString(manifest, "etcd-servers=https://"+c.listen)} {
		c.replace(apiServerFile, rewritten)
		c.keep().OK()
		if got := c.flags("kube-apiserver", "^--etcd-"); strings.Join(got, " ") != strings.Join(switched, " ") {
			t.Errorf("after a rewrite the flags are %q, want %q", got, switched)
		}
	}
	c.command("uninstall", "-y").OK()
	if c.wantOnly(pristine, configFile+".old"); read(t, c.path(apiServerFile)) != manifest {
		t.Errorf("the manifest is now\n%s", read(t, c.path(apiServerFile)))
	}
}

// installByHand places the files of an earlier release's deploy/kubeadm, and sets the flag.
func (c *controlPlane) installByHand(local *strings.Replacer) {
	rooted := regexp.MustCompile(` /(etc|var)/`)
	for name, source := range map[string]string{configFile: "quotaproxy.yaml", podFile: "pod.yaml"} {
		c.replace(name, rooted.ReplaceAllString(local.Replace(read(c.t, "testdata/fb18fd3/"+source)), " "+c.root+"/$1/"))
	}
	write(c.t, c.path("images/quotaproxy:local"), "an image")
	c.edit(apiServerFile, "--etcd-servers="+c.etcd, local.Replace("--etcd-servers=https://127.0.0.1:23790"))
}

func TestInstallTakesOverAnInstallByHand(t *testing.T) {
	t.Parallel()
	c := newControlPlane(t)
	pristine := c.files()
	c.installByHand(c.local)
	write(t, c.path(configFile), read(t, c.path(configFile))+"apiserver: {webhook: {listen: "+c.webhook+"}}\n")
	c.boot()
	const get = "get configmap -n kube-system kubeadm-config -o jsonpath={.data.ClusterConfiguration}"
	store := func(args string) {
		kubectl(t, c.plane, "{apiVersion: v1, kind: ConfigMap, metadata: {name: kubeadm-config, namespace: kube-system}, data: {ClusterConfiguration: 'apiServer: {extraArgs: "+args+"}'}}", "apply -f -")
	}
	wantFlagGone := func() {
		t.Helper()
		if got := kubectl(t, c.plane, "", get); strings.Contains(got, "etcd-servers") || !strings.Contains(got, "audit-log-path") {
			t.Errorf("kubeadm would use %s", got)
		}
	}
	store(`[{name: audit-log-path, value: a}, {name: etcd-servers, value: "https://` + c.listen + `"}]`)
	c.mirror(podFile, "other")

	c.command("install", "-y").OK()
	wantText(t, kubectl(t, c.plane, "", get), "etcd-servers") // the other node needs it
	if _, err := os.Stat(c.path("images/quotaproxy:local")); err == nil {
		t.Error("the old image is left")
	}
	wantText(t, c.pod(apiServerFile).Annotations["quotaproxy.io/switched"], `"from":{"etcd-servers":"`+c.etcd)
	kubectl(t, c.plane, "", "delete pod -n kube-system quotaproxy-other --force")
	c.command("install", "-y").OK()
	wantFlagGone()

	store(`{audit-log-path: a, etcd-servers: "https://` + c.listen + `"}`) // as v1beta3 has it
	c.command("uninstall", "-y").OK()
	wantFlagGone()
	c.wantEtcdServers(c.etcd)
	c.wantOnly(pristine, configFile+".old")
}

func TestUninstallOnADeadNode(t *testing.T) {
	t.Parallel()
	c := newControlPlane(t)
	c.installByHand(strings.NewReplacer())
	write(t, c.path(configFile), "a typo: [")
	must(t, os.Remove(c.path("etc/kubernetes/admin.conf")))
	must(t, os.Rename(c.path("etc/kubernetes/manifests/etcd.yaml"), c.path("etcd.yaml")))
	c.command("uninstall", "-y").Fails("give --etcd-servers")
	c.command("uninstall", "-y", "--etcd-servers=https://localhost:23790").Fails("not a TCP address of etcd itself")
	must(t, os.Rename(c.path("etcd.yaml"), c.path("etc/kubernetes/manifests/etcd.yaml")))
	// Without its key, the command cannot even try the proxy's usual port, which is not this test's.
	must(t, os.Remove(c.pki("apiserver-etcd-client.key")))
	wantText(t, c.command("uninstall", "-y").Fails("these steps are left").Stderr, "Wait for the API", "admin.conf", "kubeadm-config", "ClusterRole")
	c.wantEtcdServers(c.etcd)
	if left := c.files(); left[podFile] != "" || left["images/quotaproxy:local"] != "" {
		t.Errorf("these are left: %v", left)
	}
}

func TestUninstallStopsAtCtrlCAndWorksAfterAReset(t *testing.T) {
	t.Parallel()
	c := newControlPlane(t)
	c.installByHand(c.local)
	waiting := c.command("uninstall", "-y").Start()
	waiting.WaitLog("Wait for the API ...")
	if waiting.Stop() != 1 || c.files()[podFile] == "" {
		t.Errorf("it went on:\n%s", waiting.Logs())
	}
	for _, name := range []string{apiServerFile, podFile} {
		must(t, os.Remove(c.path(name)))
	}
	proxy := harness.Quotaproxy(t, "serve", "--config", c.path(configFile)).Start()
	proxy.WaitLog("serving etcd clients")
	c.command("uninstall", "-y").Fails("a proxy still uses them")
	proxy.Stop()
	if c.command("uninstall", "-y").OK(); c.files()[configFile] != "" {
		t.Error("the file is left")
	}
}

// Whatever stands behind the proxy's address, kubeadm's own flag is then the safe one.
func TestTheFlagIsNotKeptForADeadProxyOrAnotherEtcd(t *testing.T) {
	t.Parallel()
	c := newControlPlane(t)
	write(t, c.path(keeperFile), "")
	other := c.command("keep", "--proxy=https://"+c.listen, "--etcd-servers=https://"+c.admin).Start()
	c.command("keep", "--proxy=https://"+c.listen, "--etcd-servers="+c.etcd).Fails("could not read through")
	other.WaitLog("the proxy was set up for")
	c.wantEtcdServers(c.etcd)
}

func TestInstallRefusesBadInput(t *testing.T) {
	t.Parallel()
	c := newControlPlane(t)
	pristine, good := c.files(), read(t, c.rules("1MiB"))
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	for cause, text := range map[string]string{
		`line 7: unknown key "replica"`:  good + "replica: 3\n",
		"is empty":                       "# nothing\n",
		"the kubelet probes":             strings.Replace(good, c.admin, "unix:///run/a", 1),
		"a path that begins with /":      strings.Replace(good, "apiserver: {", "apiserver: {kubeconfig: mine, ", 1),
		"a file that cannot be used":     strings.Replace(good, "apiserver: {", "apiserver: {kubeconfig: "+c.path("mine")+", ", 1),
		"systemctl disable --now":        strings.Replace(good, c.listen, taken.Addr().String(), 1),
		"this node's API must be ready ": "\ufeff" + strings.ReplaceAll(good, "\n", "\r\n"),
	} {
		c.command("install", "-y", "-c", write(t, c.path("bad.yaml"), text)).Fails(cause)
	}
	c.command("install", "-y", "-c", c.path("rules.toml")).Fails("as YAML or JSON")
	noCtr := c.command("install", "-y", "-c", c.path("rules.yaml"))
	noCtr.Env = []string{"PATH="}
	noCtr.Fails("name it with --image")
	if !maps.Equal(c.files(), pristine) {
		t.Error("files have changed")
	}
	c.edit(apiServerFile, "    - --etcd-servers=", "    - --etcd-servers=https://a:1\n    - --etcd-servers=")
	c.command("install").Fails("has it 2 times")
	must(t, os.Remove(c.path(apiServerFile)))
	c.command("install").Fails("no control-plane node")
}
