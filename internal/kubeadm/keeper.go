package kubeadm

import (
	"cmp"
	"context"
	"fmt"
	"time"
)

const (
	keeperName    = "quotaproxy-kubeadm"
	keeperService = "/etc/systemd/system/" + keeperName + ".service"
	keeperPath    = "/etc/systemd/system/" + keeperName + ".path"
	// Root runs this copy, so it lies where the pod cannot write.
	programDir    = "/opt/quotaproxy"
	keeperProgram = programDir + "/bin/quotaproxy"

	// A later switch would restart the API server again, in the midst of kubeadm's
	// work. So after this long the unit fails, and tries again once kubeadm is done.
	keepWithin = 20 * time.Second
)

func (n Node) keeperFiles(program []byte, direct, proxied route) files {
	const heading = "# Written by \"quotaproxy kubeadm install\".\n[Unit]\nDescription=Keep kube-apiserver on quotaproxy when kubeadm rewrites its manifest\n"
	command := fmt.Sprintf("%s kubeadm keep --root=%s --etcd-servers=%s --proxy=%s", n.path(keeperProgram), n.Root, direct.Servers, proxied.Servers)
	if proxied.CAFile != direct.CAFile {
		command += " --proxy-cafile=" + proxied.CAFile
	}
	return files{
		{n.path(keeperProgram), program, 0o755},
		{n.path(keeperService), []byte(heading + "StartLimitIntervalSec=0\n\n[Service]\nExecStart=" + command + "\nRestart=on-failure\nRestartSec=10min\n"), 0o644},
		{n.path(keeperPath), []byte(heading + "\n[Path]\nPathChanged=" + n.path(apiServerManifest) + "\n\n[Install]\nWantedBy=paths.target\n"), 0o644},
	}
}

func (n Node) systemctl(ctx context.Context, args ...string) error {
	_, err := n.command(ctx, nil, "systemctl", args...)
	return err
}

func (n Node) startKeeper(ctx context.Context, units files) error {
	if err := units.write(); err != nil {
		return err
	}
	if err := n.systemctl(ctx, "daemon-reload"); err != nil {
		return err
	}
	return n.systemctl(ctx, "enable", "--now", keeperName+".path")
}

// goDirect takes the proxy out of kube-apiserver's way. It asks nothing of
// systemd, since Keep does nothing once its unit's file is gone.
func (n Node) goDirect(direct route) error {
	if err := n.switchRoute(direct, direct); err != nil {
		return err
	}
	return file{path: n.path(keeperService)}.write()
}

func (n Node) removeKeeper(ctx context.Context) error {
	if err := n.systemctl(ctx, "disable", "--now", keeperName+".path"); err != nil {
		return err
	}
	if err := (files{{path: n.path(keeperService)}, {path: n.path(keeperPath)}}).write(); err != nil {
		return err
	}
	_ = n.systemctl(ctx, "stop", keeperName+".service") // it may wait to try again, or be unknown by now
	return n.systemctl(ctx, "daemon-reload")
}

// Keep switches kube-apiserver to the proxy again if kubeadm has rewritten its
// manifest, and reports whether it did. EtcdServers is the etcd behind the proxy.
func (n Node) Keep(ctx context.Context, proxy, caFile string) (bool, error) {
	var m manifest
	var direct, proxied route
	stands := func() bool { return !exists(n.path(keeperService)) || m.annotation(switchAnnotation) != "" }
	err := await(ctx, keepWithin, func(ctx context.Context) (err error) {
		// kubeadm moves the old manifest away first.
		if m, err = n.readAPIServer(); err != nil || stands() {
			return err
		}
		direct, proxied = m.route(), route{proxy, cmp.Or(caFile, m.route().CAFile)}
		if direct.Servers == proxy { // from kubeadm's own configuration, which knows nothing of the CA file
			direct.Servers = n.EtcdServers
			return nil
		}
		if !overlap(m.route().list(), route{Servers: n.EtcdServers}.list()) {
			return fmt.Errorf("it now names %s, and the proxy was set up for %s", m.route().Servers, n.EtcdServers)
		}
		return m.try(ctx, proxied)
	})
	if err != nil {
		return false, fmt.Errorf(`kube-apiserver is not behind the proxy, so no limit is kept on this node ("quotaproxy kubeadm install" mends that): %w`, err)
	}
	if stands() {
		return false, nil
	}
	lock, err := n.lock(ctx)
	if err != nil {
		return false, err
	}
	defer lock.Close()
	if stands() { // an uninstall came in between
		return false, nil
	}
	return true, n.switchRoute(direct, proxied)
}
