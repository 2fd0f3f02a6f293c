package kubeadm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Uninstall plans how to take the proxy out. The flag comes first, and needs
// nothing but the node's files. say hears what is left on purpose.
func (n Node) Uninstall(ctx context.Context, say func(string)) (*Plan, error) {
	plan := &Plan{node: n}
	leftovers := files{{path: n.path(kubeconfigFile)}, {path: n.path(ownCertFile)}, {path: n.path(ownKeyFile)},
		{path: n.path(dataDir)}, {path: n.path(programDir)}, {path: n.path(configFile)}}
	// "kubeadm reset" takes both manifests, and leaves the rest.
	if exists(n.path(apiServerManifest)) || exists(n.path(podManifest)) {
		unused, err := n.planWayBack(ctx, plan, say)
		if err != nil {
			return nil, err
		}
		leftovers = append(leftovers, unused...)
	}
	if exists(n.path(keeperPath)) {
		plan.add("Disable and remove "+keeperName+".path.", n.removeKeeper)
	}
	// Earlier releases' pods have no further arguments.
	hadHandImage, proxyRuns := n.usesHandImage(), func() bool { return running(n.podArgs()[:3]) }
	if exists(n.path(podManifest)) {
		plan.add("Remove the proxy's pod.", func(ctx context.Context) error {
			if err := (file{path: n.path(podManifest)}).write(); err != nil {
				return err
			}
			return n.awaitEnd(ctx, proxyRuns)
		})
	}
	if onPath("ctr") {
		plan.add("Remove the proxy's images.", func(ctx context.Context) error {
			return n.removeImages(ctx, func(name string) bool { return isOwnImage(name) || hadHandImage && name == handImage })
		})
	}
	if exists(n.path(configFile)) {
		plan.Notes = append(plan.Notes, "Your rules are kept in "+n.path(oldConfigFile)+".")
	}
	if leftovers = slices.DeleteFunc(leftovers, func(f file) bool { return !exists(f.path) }); len(leftovers) > 0 {
		plan.add("Remove the proxy's files:"+leftovers.String(), func(context.Context) error {
			if proxyRuns() {
				return errors.New("a proxy still uses them")
			}
			return n.removeFiles(leftovers)
		})
	}
	return plan, nil
}

// planWayBack plans the steps that concern kube-apiserver, and returns the files that it then no longer uses.
func (n Node) planWayBack(ctx context.Context, plan *Plan, say func(string)) (files, error) {
	m, err := n.readAPIServer()
	if err != nil {
		return nil, err
	}
	direct, err := n.directRoute(m)
	if err != nil {
		return nil, err
	}
	text := "Leave kube-apiserver on " + direct.Servers + "."
	if !m.takes(direct, direct) {
		if err := m.probe(ctx, direct); err != nil && m.probe(ctx, m.route()) == nil {
			return nil, fmt.Errorf("etcd answers at %s, but not where the way back leads: give its address with --etcd-servers: %w", m.route().Servers, err)
		}
		text = fmt.Sprintf("Switch kube-apiserver from %s to %s.", m.route().Servers, direct.Servers)
		plan.Notes = append(plan.Notes, restartNote)
	}
	plan.first = []step{{text: text, do: func(context.Context) error { return n.goDirect(direct) }}}

	api, proxy := n.connect(m), n.proxyAddresses()
	var unreachable error
	plan.add("Wait for the API.", func(ctx context.Context) error {
		unreachable = api.await(ctx, direct)
		return unreachable
	})
	plan.add(`Delete the proxy's rights and webhook, unless another node runs it.`, func(ctx context.Context) error {
		if unreachable != nil {
			return errors.New(`without the API, the ClusterRole, ClusterRoleBinding and ValidatingWebhookConfiguration "quotaproxy" stay, as does any etcd-servers in the ConfigMap kubeadm-config`)
		}
		return api.leave(ctx, proxy.has, say)
	})
	if direct.CAFile == m.bundleFile() { // the record of the switch was lost
		return nil, nil
	}
	return files{{path: m.bundleFile()}}, nil
}

func (n Node) removeFiles(all files) (err error) {
	for _, f := range all {
		if f.path == n.path(configFile) {
			err = errors.Join(err, os.Rename(f.path, n.path(oldConfigFile)))
		} else {
			err = errors.Join(err, os.RemoveAll(f.path))
		}
	}
	return err
}

// leave removes what the cluster holds of the proxy, unless other nodes need it.
func (a api) leave(ctx context.Context, isProxy func(string) bool, say func(string)) error {
	forgot, err := a.forgetFlag(ctx, isProxy)
	if err != nil {
		return err
	}
	if forgot {
		say("The proxy's address has been taken out of the ConfigMap kubeadm-config.")
	}
	others, err := a.otherProxies(ctx)
	if err != nil {
		return err
	}
	if len(others) == 0 {
		return a.deleteObjects(ctx)
	}
	say("The proxy's rights and webhook stay, since it still runs on " + nodesOf(others) + ".")
	if others = slices.DeleteFunc(others, func(pod corev1.Pod) bool { return !byHand(pod) }); forgot && len(others) > 0 {
		say(`Run "quotaproxy kubeadm install" on ` + nodesOf(others) + `, or the next "kubeadm upgrade" takes the proxy out there too.`)
	}
	return nil
}

func nodesOf(pods []corev1.Pod) string {
	var names []string
	for _, pod := range pods {
		names = append(names, pod.Spec.NodeName)
	}
	return strings.Join(names, ", ")
}
