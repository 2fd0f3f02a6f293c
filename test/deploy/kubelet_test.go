//go:build e2e

package deploy

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/quotaproxy/quotaproxy/internal/etcdtest"
	"github.com/quotaproxy/quotaproxy/test/harness"
	"github.com/quotaproxy/quotaproxy/test/kube"
)

// kubelet runs a node's static pods as plain processes, since a real one needs a
// machine of its own: see test/node. As a real one does, it reads every file
// without a leading dot, and stops a pod before it starts the next.
type kubelet struct {
	node
	programs map[string]string
	// shunned keeps any pod whose manifest has this text from starting.
	shunned atomic.Pointer[string]

	mu     sync.Mutex
	pods   map[string]*staticPod // by file
	starts map[string]int        // by the pod's name
}

type staticPod struct {
	spec corev1.Pod
	cmd  *exec.Cmd
}

func startKubelet(n node) *kubelet {
	k := &kubelet{node: n, pods: map[string]*staticPod{}, starts: map[string]int{}, programs: map[string]string{
		"etcd": harness.EtcdProgram(n.t, "etcd"), "kube-apiserver": kube.Binary(n.t, "kube-apiserver"), "quotaproxy:local": harness.Binary(n.t),
	}}
	ctx, stop := context.WithCancel(context.Background())
	var loop sync.WaitGroup
	loop.Go(func() {
		for tick := time.Tick(50 * time.Millisecond); ctx.Err() == nil; <-tick {
			files, _ := filepath.Glob(n.path("etc/kubernetes/manifests/[^.]*"))
			k.sync(files)
		}
		k.sync(nil)
	})
	n.t.Cleanup(func() {
		stop()
		loop.Wait()
		if logs, _ := filepath.Glob(n.path("var/log/pods/*/*/0.log")); n.t.Failed() {
			for _, log := range logs {
				text := read(n.t, log)
				n.t.Logf("%s ends:\n%s", log, text[max(0, len(text)-2000):])
			}
		}
	})
	return k
}

func (k *kubelet) sync(files []string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	wanted := map[string]corev1.Pod{}
	for _, file := range files {
		var spec corev1.Pod
		text, err := os.ReadFile(file)
		if shunned := k.shunned.Load(); err != nil || shunned != nil && strings.Contains(string(text), *shunned) {
			continue
		}
		if err := yaml.UnmarshalStrict(text, &spec); err != nil || filepath.Base(file) != spec.Name+".yaml" {
			k.t.Errorf("the kubelet would try to run %s: %v", file, err)
			continue
		}
		wanted[file] = spec
	}
	for file, pod := range k.pods {
		if !reflect.DeepEqual(wanted[file], pod.spec) {
			if pod.cmd != nil {
				_, _ = pod.cmd.Process.Kill(), pod.cmd.Wait()
			}
			delete(k.pods, file)
		}
	}
	for file, spec := range wanted {
		if k.pods[file] == nil {
			cmd, err := k.start(spec)
			if err != nil {
				k.t.Logf("%s does not start: %v", spec.Name, err)
			}
			k.pods[file] = &staticPod{spec, cmd}
			k.starts[spec.Name]++
		}
	}
}

func (k *kubelet) start(spec corev1.Pod) (*exec.Cmd, error) {
	c := spec.Spec.Containers[0]
	cmd := exec.Command(k.programs[c.Image], c.Args...)
	if c.Command != nil {
		cmd = exec.Command(k.programs[c.Command[0]], c.Command[1:]...)
	} else if k.programs[c.Image] == "" {
		program, err := entrypointOf(k.path("images/"+filepath.Base(c.Image)), c.Image)
		path := k.path("rootfs-" + filepath.Base(c.Image))
		if _, missing := os.Stat(path); err == nil && missing != nil {
			err = writeProgram(path, program)
		}
		if err != nil {
			return nil, err
		}
		cmd = exec.Command(path, c.Args...)
	}
	cmd.Env, cmd.SysProcAttr = []string{}, etcdtest.DieWithParent()
	for _, variable := range c.Env {
		cmd.Env = append(cmd.Env, variable.Name+"="+variable.Value)
	}
	dir := k.path("var/log/pods/kube-system_" + spec.Name + "-node/" + c.Name)
	_ = os.MkdirAll(dir, 0o700)
	log, err := os.Create(dir + "/0.log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return cmd, nil
}

// writeProgram leaves the writing to a child. A fork elsewhere in the tests
// would inherit our open file, and a file that is open for writing cannot be run.
func writeProgram(path string, program []byte) error {
	cmd := exec.Command("sh", "-c", `cat >"$0" && chmod +x "$0"`, path)
	cmd.Stdin = strings.NewReader(string(program))
	return cmd.Run()
}

func (k *kubelet) shun(text string) {
	if k.shunned.Store(&text); text == "" {
		k.shunned.Store(nil)
	}
}

func (k *kubelet) startsOf(name string) int {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.starts[name]
}

// ctr keeps each image in a file of its name, and marks a pinned one as executable.
const ctr = `#!/bin/sh
set -eu
[ "$1 $2 $3" = "-n k8s.io images" ]
cd "$(dirname "$0")/../images"
verb=$4
shift 4
case $verb in
ls) echo REF TYPE DIGEST; for name in *:*; do [ ! -e "$name" ] || echo "docker.io/library/$name type sha256:$name"; done ;;
import) cat >new; mv new "$(tar -xOf new manifest.json | grep -o 'quotaproxy:[^"]*')" ;;
label) [ "$2" = io.cri-containerd.pinned=pinned ]; chmod +x "${1##*/}" ;;
rm) for name; do rm "${name##*/}"; done ;;
*) exit 2 ;;
esac
`

const systemctl = `#!/bin/sh
echo "$*" >>"$(dirname "$0")/../systemctl.log"
`

func installTools(t *testing.T, n node) {
	must(t, os.MkdirAll(n.path("images"), 0o700))
	must(t, os.MkdirAll(n.path("bin"), 0o700))
	must(t, writeProgram(n.path("bin/ctr"), []byte(ctr)))
	must(t, writeProgram(n.path("bin/systemctl"), []byte(systemctl)))
}
