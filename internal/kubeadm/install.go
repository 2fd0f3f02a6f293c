package kubeadm

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/deploy"
	"github.com/quotaproxy/quotaproxy/internal/image"
)

// installation is what Install has worked out so far.
type installation struct {
	Node
	plan            *Plan
	apiServer       manifest // as it was found
	api             api
	direct, proxied route
	wasProxied      bool // kube-apiserver depended on the proxy before this run
	etcdCA          []byte
	config          *config.Config
	program         []byte
	image, revision string
}

func (in *installation) note(text string) { in.plan.Notes = append(in.plan.Notes, text) }

// Install plans how to put the proxy before kube-apiserver, or to upgrade it,
// and returns the settings that it will have. configPath may be empty. With no
// imageRef, the pod runs an image of this program.
func (n Node) Install(ctx context.Context, configPath, imageRef string) (_ *Plan, _ *config.Config, err error) {
	in := &installation{Node: n, plan: &Plan{node: n}, image: imageRef}
	if in.apiServer, err = n.readAPIServer(); err != nil {
		return nil, nil, err
	}
	if in.direct, err = n.directRoute(in.apiServer); err != nil {
		return nil, nil, err
	}
	found := in.apiServer.route()
	in.wasProxied = found.Servers != in.apiServer.unswitched().Servers || slices.ContainsFunc(found.list(), n.proxyAddresses().has)
	if in.program, err = image.Program(); err != nil {
		return nil, nil, err
	}
	if in.api = n.connect(in.apiServer); in.api.broken != nil {
		return nil, nil, in.api.broken
	}
	if in.direct.CAFile != "" {
		if in.etcdCA, err = os.ReadFile(in.direct.CAFile); err != nil {
			return nil, nil, err
		}
	}
	settings, err := in.completeSettings(configPath)
	if err != nil {
		return nil, nil, err
	}
	if err := in.planImage(ctx); err != nil {
		return nil, nil, err
	}
	written, err := in.planPod(settings)
	if err != nil {
		return nil, nil, err
	}
	if err := in.planSwitch(ctx); err != nil {
		return nil, nil, err
	}
	in.planKeeper()
	return in.plan, in.config, in.planCluster(written)
}

func (in *installation) planImage(ctx context.Context) error {
	if in.image != "" {
		return nil
	}
	in.image = imageName(in.program)
	present, err := in.listImages(ctx)
	if err != nil {
		return fmt.Errorf(`the image is imported with containerd's ctr. With another runtime, load the output of "quotaproxy image" yourself, and name it with --image: %w`, err)
	}
	s := step{text: "Pin the image " + in.image + ".", do: func(ctx context.Context) error { return in.pinImage(ctx, in.image) }}
	if present[in.image] == "" {
		pin := s.do
		s = step{"Import the image " + in.image + ", and pin it.",
			func(ctx context.Context) error {
				if err := in.importImage(ctx, in.program); err != nil {
					return err
				}
				return pin(ctx)
			},
			func(ctx context.Context) error {
				return in.removeImages(ctx, func(name string) bool { return name == in.image })
			}}
	}
	in.plan.first = append(in.plan.first, s)

	hadHandImage := in.usesHandImage()
	old := func(name string) bool {
		return name != in.image && (isOwnImage(name) || hadHandImage && name == handImage)
	}
	for name := range present {
		if old(name) {
			in.plan.rest = append(in.plan.rest, step{text: "Remove the proxy's earlier images.", do: func(ctx context.Context) error { return in.removeImages(ctx, old) }})
			break
		}
	}
	return nil
}

// credentials returns the files that the settings name and this command makes, and sets the route to the proxy.
func (in *installation) credentials() (made files, err error) {
	named := namedFiles(in.config)
	if slices.Contains(named, in.path(ownCertFile)) {
		if made, err = in.ownCertificate(); err != nil {
			return nil, err
		}
	}
	if ca := in.apiServer.clusterCA(); ca != nil && slices.Contains(named, in.path(kubeconfigFile)) {
		kubeconfig, err := in.kubeconfig(in.apiServer, ca)
		if err != nil {
			return nil, err
		}
		made = append(made, kubeconfig)
	}
	in.proxied = route{schemeOf(in.config.TLS) + "://" + reachable(in.config.Listen), in.direct.CAFile}
	// The bundle keeps etcd's CA, for --etcd-servers-overrides and for a way back by hand.
	if trusted := in.trust(made, in.config.TLS.CertFile); in.etcdCA != nil && !bytes.Equal(trusted, in.etcdCA) {
		in.proxied.CAFile = in.apiServer.bundleFile()
		made = append(made, file{in.proxied.CAFile, joinPEM(in.etcdCA, trusted), 0o644})
	}
	return made, nil
}

// trust returns what kube-apiserver must trust to accept one of the proxy's certificates.
func (in *installation) trust(made files, certFile string) []byte {
	chain, _ := made.read(certFile) // makePod names a file that is missing
	if verify(chain, in.etcdCA, "", x509.ExtKeyUsageServerAuth) != nil {
		return in.etcdCA
	}
	return chain
}

func (in *installation) planPod(settings []byte) (files, error) {
	wanted, err := in.credentials()
	if err != nil {
		return nil, err
	}
	pod, err := in.makePod(wanted)
	if err != nil {
		return nil, err
	}
	installed := file{in.path(configFile), settings, 0o644}
	if earlier := installed.current().data; earlier != nil && !bytes.Equal(earlier, settings) {
		wanted = append(wanted, file{in.path(oldConfigFile), earlier, 0o644})
	}
	wanted = append(wanted, installed, pod)
	changed, before := wanted.changes()

	switch current := pod.current().data; {
	case current == nil:
		err = in.checkPortsFree()
	case !bytes.Equal(current, pod.data) && in.wasProxied:
		in.note("The pod restarts, and this node's API server has no etcd until it is back.")
	}
	text := "Check that the proxy's pod is ready."
	if changed != nil {
		text = "Write the proxy's files, and wait for its pod:" + changed.String()
	}
	in.plan.first = append(in.plan.first, step{text,
		func(ctx context.Context) error {
			if err := in.takeDataDir(); err != nil {
				return err
			}
			if err := changed.write(); err != nil {
				return err
			}
			return in.awaitPod(ctx)
		},
		func(ctx context.Context) error {
			slices.Reverse(before)
			err := before.write()
			if err == nil && !bytes.Equal(pod.current().data, pod.data) {
				err = in.awaitEnd(ctx, in.podRuns)
			}
			if !in.wasProxied || in.api.await(ctx, in.apiServer.route()) == nil {
				return err
			}
			return errors.Join(err, in.giveUp(ctx))
		}})
	return wanted, err
}

// giveUp is for an API server that is not ready behind the proxy as it was before, either.
func (in *installation) giveUp(ctx context.Context) error {
	if err := in.goDirect(in.direct); err != nil {
		return err
	}
	return errors.Join(fmt.Errorf("the API did not come back through the proxy, so kube-apiserver now goes straight to %s, and no limit is kept on this node", in.direct.Servers),
		in.api.await(ctx, in.direct))
}

func (in *installation) planSwitch(ctx context.Context) error {
	if overrides := in.apiServer.flag("etcd-servers-overrides"); overrides != "" {
		in.note("What --etcd-servers-overrides sends elsewhere goes round the proxy: " + overrides)
	}
	wait := func(ctx context.Context) error { return in.api.await(ctx, in.proxied) }
	found := in.apiServer.route()
	if found == in.proxied {
		in.plan.first = append(in.plan.first, step{text: "Check that kube-apiserver is ready, through the proxy.", do: wait})
		return nil
	}
	if err := in.api.ready(ctx); err != nil && !in.wasProxied {
		return fmt.Errorf("this node's API must be ready first, or a failed switch could not be told from its trouble: %w", err)
	}
	in.note("kube-apiserver restarts. A cluster with one control-plane node has no API meanwhile.")
	in.plan.first = append(in.plan.first, step{
		fmt.Sprintf("Switch kube-apiserver from %s to %s, and wait for the API.", found.Servers, in.proxied.Servers),
		func(ctx context.Context) error {
			if err := in.switchRoute(in.direct, in.proxied); err != nil {
				return err
			}
			return wait(ctx)
		},
		func(ctx context.Context) error {
			if in.wasProxied { // the wait follows, once the earlier pod is back
				return in.switchRoute(in.direct, found)
			}
			if err := in.goDirect(in.direct); err != nil {
				return err
			}
			return in.api.await(ctx, in.direct)
		}})
	return nil
}

func (in *installation) planKeeper() {
	if !onPath("systemctl") {
		in.note(`This node has no systemctl, so run this command again after each "kubeadm upgrade".`)
		return
	}
	changed, _ := in.keeperFiles(in.program, in.direct, in.proxied).changes()
	text := "Enable " + keeperName + `.path, which keeps the flag through "kubeadm upgrade"`
	if changed != nil {
		text += ":" + changed.String()
	} else {
		text += "."
	}
	in.plan.rest = append(in.plan.rest, step{text: text, do: func(ctx context.Context) error { return in.startKeeper(ctx, changed) }})
}

func (in *installation) planCluster(written files) error {
	if section := in.config.APIServer; section != nil {
		if !isTCP(section.Webhook.Listen) && section.Webhook.Listen != "" {
			return errors.New("apiserver.webhook.listen must be HOST:PORT")
		}
		in.plan.rest = append(in.plan.rest, step{text: "Apply the proxy's ClusterRole, its binding and the webhook's registration.", do: func(ctx context.Context) error {
			if err := in.api.apply(ctx, deploy.RBAC); err != nil || section.Webhook.Listen == "" {
				return err
			}
			return in.api.registerWebhook(ctx, reachable(section.Webhook.Listen), in.trust(written, section.Webhook.CertFile))
		}})
	}
	if in.wasProxied && in.apiServer.annotation(switchAnnotation) == "" {
		in.plan.rest = append(in.plan.rest, step{text: "Take the proxy out of the ConfigMap kubeadm-config, once no node that was set up by hand needs it there.", do: func(ctx context.Context) error {
			others, err := in.api.otherProxies(ctx)
			if err == nil && exists(in.path(keeperPath)) && !slices.ContainsFunc(others, byHand) {
				_, err = in.api.forgetFlag(ctx, in.proxyAddresses().has)
			}
			return err
		}})
	}
	return nil
}

// byHand reports whether a pod of the proxy is not this command's, so that its node has no keeper.
func byHand(pod corev1.Pod) bool {
	return !slices.ContainsFunc(pod.Spec.Containers[0].Env, func(v corev1.EnvVar) bool { return v.Name == revisionVariable })
}
