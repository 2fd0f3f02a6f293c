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
func (n Node) Uninstall(say func(string)) (*Plan, error) {
	m, err := n.readAPIServer()
	if err != nil {
		return nil, err
	}
	direct, err := n.directRoute(m)
	if err != nil {
		return nil, err
	}
	plan, api := &Plan{node: n}, n.connect(m)
	add := func(text string, do func(context.Context) error) {
		plan.rest = append(plan.rest, step{text: text, do: do})
	}

	text := "Leave kube-apiserver on " + direct.Servers + "."
	if m.route() != direct || m.annotation(switchAnnotation) != "" {
		text = fmt.Sprintf("Switch kube-apiserver from %s to %s.", m.route().Servers, direct.Servers)
		plan.Notes = append(plan.Notes, "kube-apiserver restarts. A cluster with one control-plane node has no API meanwhile.")
	}
	plan.first = []step{{text: text, do: func(context.Context) error { return n.goDirect(direct) }}}
	var unreachable error
	add("Wait for the API.", func(ctx context.Context) error {
		unreachable = api.await(ctx, direct)
		return unreachable
	})
	if exists(n.path(keeperPath)) {
		add("Disable and remove "+keeperName+".path.", n.removeKeeper)
	}

	// The steps below make the configuration and the pod unreadable.
	hadHandImage, proxies := n.usesHandImage(), n.proxyAddresses()
	proxyRuns := func() bool { return running(n.podArgs()) }
	if exists(n.path(podManifest)) {
		add("Remove the proxy's pod.", func(ctx context.Context) error {
			if err := (file{path: n.path(podManifest)}).write(); err != nil {
				return err
			}
			return n.awaitEnd(ctx, proxyRuns)
		})
	}
	if onPath("ctr") {
		add("Remove the proxy's images.", func(ctx context.Context) error {
			return n.removeImages(ctx, func(name string) bool { return isOwnImage(name) || hadHandImage && name == handImage })
		})
	}
	add(`Take the proxy out of the ConfigMap kubeadm-config. If this is its last node, delete the ClusterRole, ClusterRoleBinding and ValidatingWebhookConfiguration "quotaproxy".`,
		func(ctx context.Context) error {
			if unreachable != nil {
				return errors.New("the API could not be reached")
			}
			return api.leave(ctx, proxies.has, say)
		})

	leftovers := slices.DeleteFunc(files{
		{path: n.path(kubeconfigFile)}, {path: n.path(ownCertFile)}, {path: n.path(ownKeyFile)}, {path: m.bundleFile()},
		{path: n.path(dataDir)}, {path: n.path(programDir)}, {path: n.path(configFile)},
	}, func(f file) bool { return !exists(f.path) })
	if exists(n.path(configFile)) {
		plan.Notes = append(plan.Notes, "Your rules are kept in "+n.path(oldConfigFile)+".")
	}
	if len(leftovers) > 0 {
		add("Remove the proxy's files:"+leftovers.String(), func(context.Context) error {
			if proxyRuns() {
				return errors.New("a proxy still uses them")
			}
			return n.removeFiles(leftovers)
		})
	}
	return plan, nil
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
