package kubeadm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/deploy"
	"github.com/quotaproxy/quotaproxy/internal/image"
	"github.com/quotaproxy/quotaproxy/internal/proxy/listener"
)

const restartNote = "kube-apiserver restarts. A cluster with one control-plane node has no API meanwhile."

// installation is what Install has worked out so far.
type installation struct {
	Node
	plan            *Plan
	apiServer       manifest // as it was found
	api             api
	direct, proxied route
	wasProxied      bool  // kube-apiserver depended on the proxy before this run
	unready         error // why the API was not ready then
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
	// Otherwise the waits below would fail whatever became of the API.
	in.api = n.connect(in.apiServer)
	if in.unready = in.api.ready(ctx); in.api.broken != nil || isRejection(in.unready) {
		return nil, nil, fmt.Errorf("%s cannot be used on this node's API: %w", n.path(adminKubeconfig), in.unready)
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
	if err := in.planSwitch(); err != nil {
		return nil, nil, err
	}
	in.planKeeper()
	in.planCluster(written)
	return in.plan, in.config, nil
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
			in.plan.add("Remove the proxy's earlier images.", func(ctx context.Context) error { return in.removeImages(ctx, old) })
			break
		}
	}
	return nil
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
	start := func(ctx context.Context) error {
		if err := in.takeDataDir(); err != nil {
			return err
		}
		if err := changed.write(); err != nil {
			return err
		}
		return in.awaitPod(ctx)
	}
	s := step{text: "Check that the proxy's pod is ready.", do: start}
	if changed != nil {
		s = step{"Write the proxy's files, and wait for its pod:" + changed.String(), start, func(ctx context.Context) error {
			slices.Reverse(before)
			written, _ := before.changes()
			err := written.write()
			if !bytes.Equal(pod.current().data, pod.data) {
				err = errors.Join(err, in.awaitEnd(ctx, in.podRuns))
			}
			return errors.Join(err, in.awaitEarlierPod(ctx))
		}}
	}
	in.plan.first = append(in.plan.first, s)
	return wanted, err
}

// awaitEarlierPod gives up on the proxy only if it alone stands between kube-apiserver and etcd.
func (in *installation) awaitEarlierPod(ctx context.Context) error {
	m, err := in.readAPIServer()
	if err != nil || m.route().Servers == in.direct.Servers {
		return err
	}
	if err = await(ctx, in.Timeout, func(ctx context.Context) error { return m.try(ctx, m.route()) }); err == nil {
		return in.api.await(ctx, m.route())
	}
	if m.probe(ctx, in.direct) != nil {
		return err
	}
	return errors.Join(fmt.Errorf("the earlier pod did not come back either, so kube-apiserver is sent straight to %s, and no limit is kept on this node", in.direct.Servers),
		in.leaveProxy(ctx))
}

func (in *installation) leaveProxy(ctx context.Context) error {
	if err := in.goDirect(in.direct); err != nil {
		return err
	}
	return in.api.await(ctx, in.direct)
}

func (in *installation) planSwitch() error {
	if overrides := in.apiServer.flag("etcd-servers-overrides"); overrides != "" {
		in.note("What --etcd-servers-overrides sends elsewhere goes around the proxy: " + overrides)
	}
	if in.unready != nil && !in.wasProxied {
		return fmt.Errorf("this node's API must be ready first, or a failed switch could not be told from its trouble: %w", in.unready)
	}
	found := in.apiServer.route()
	s := step{text: "Check that kube-apiserver is ready, through the proxy.", do: func(ctx context.Context) error {
		if err := in.switchRoute(in.direct, in.proxied); err != nil {
			return err
		}
		return in.api.await(ctx, in.proxied)
	}}
	if !in.apiServer.takes(in.direct, in.proxied) {
		in.note(restartNote)
		s.text = fmt.Sprintf("Switch kube-apiserver from %s to %s, and wait for the API.", in.direct.Servers, in.proxied.Servers)
		s.undo = func(context.Context) error { return in.switchRoute(in.apiServer.unswitched(), found) }
	}
	// The keeper comes last, so a switch without one is from a run that never saw it work.
	unfinished := in.apiServer.annotation(switchAnnotation) != "" && onPath("systemctl") && !exists(in.path(keeperService)) && in.unready != nil
	if !in.wasProxied || unfinished {
		s.undo = in.leaveProxy
	}
	in.plan.first = append(in.plan.first, s)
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
	in.plan.add(text, func(ctx context.Context) error { return in.startKeeper(ctx, changed) })
}

// planCluster's steps try again. kube-apiserver has a connection to etcd for each
// resource, and after the pod's restart it is ready before all of them are back.
func (in *installation) planCluster(written files) {
	if section := in.config.APIServer; section != nil {
		in.plan.add("Apply the proxy's ClusterRole, its binding and the webhook's registration.", func(ctx context.Context) error {
			return await(ctx, in.Timeout, func(ctx context.Context) error {
				if err := in.api.apply(ctx, deploy.RBAC); err != nil || section.Webhook.Listen == "" {
					return err
				}
				return in.api.registerWebhook(ctx, listener.Reachable(section.Webhook.Listen), in.trust(written, section.Webhook.CertFile))
			})
		})
	}
	if in.wasProxied && onPath("systemctl") {
		in.plan.add("Take the proxy out of the ConfigMap kubeadm-config, if it is there and no node needs that.", func(ctx context.Context) error {
			others, err := in.api.otherProxies(ctx)
			if err != nil || !exists(in.path(keeperService)) || slices.ContainsFunc(others, byHand) {
				return err
			}
			return await(ctx, in.Timeout, func(ctx context.Context) error {
				_, err := in.api.forgetFlag(ctx, in.proxyAddresses().has)
				return err
			})
		})
	}
}
