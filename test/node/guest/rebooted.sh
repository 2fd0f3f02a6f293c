# The second boot: the install lasts, through an upgrade too, and can be undone.
# shellcheck source=test/node/guest/checks.sh
. ./checks.sh

step "after a reboot, the API is back and the limit holds"
eventually api_uses "$proxy"
limit_holds rebooted

step "kubeadm upgrade apply"
version=$(kubeadm version -o short)
fails grep "kube-apiserver:$version" "$manifest"
cat >upgrade.yaml <<'EOF'
apiVersion: kubeadm.k8s.io/v1beta4
kind: UpgradeConfiguration
apply:
  imagePullPolicy: Never
  ignorePreflightErrors: [CoreDNSMigration, CoreDNSUnsupportedPlugins, CreateJob, SystemVerification]
EOF
mv /root/idle/* /etc/kubernetes/manifests
eventually kubectl -n kube-system get pod kube-{controller-manager,scheduler}-node
kubectl wait --for=condition=Ready --timeout=10m node/node
kubeadm upgrade apply "$version" --config upgrade.yaml --yes
mv /etc/kubernetes/manifests/kube-{controller-manager,scheduler}.yaml /root/idle

step "the new kube-apiserver goes through the proxy"
grep "kube-apiserver:$version" "$manifest"
eventually says "kube-apiserver:$version .*--etcd-servers=https://$proxy.* true\$" kubectl -n kube-system get pod kube-apiserver-node \
	-o 'jsonpath={.spec.containers[0].image} {.spec.containers[0].command} {.status.containerStatuses[0].ready}'
eventually api_uses "$proxy"
limit_holds upgraded
# One pod at the boot and one at the upgrade: none in between went straight to etcd.
says '^2$' grep -c 'RunPodSandbox.*kube-apiserver.*returns sandbox' <(journalctl -b -u containerd)

step "uninstall, with the proxy and the API both dead"
# A proxy that never saw the file break has no last good copy. So it cannot start, nor can kube-apiserver.
pids | xargs kill -STOP
echo 'broken: true' >"$config"
pids | xargs kill -KILL
eventually grep -rq 'broken' /var/log/pods/kube-system_quotaproxy-*
fails proxy_ready
fails api_ready
quotaproxy kubeadm uninstall --yes
eventually api_uses "$etcd"
create ConfigMap full unlimited 90

step "nothing is left"
diff <(printf '%s\n' /etc/quotaproxy "$config.old") <(find /etc /opt /var/lib/quotaproxy* -path '*quotaproxy*' 2>/dev/null)
lacks_proxy() {
	local output
	output=$("$@") && ! grep quotaproxy <<<"$output"
}
lacks_proxy ctr -n k8s.io images list
lacks_proxy systemctl list-units --all
lacks_proxy kubectl get clusterroles,clusterrolebindings,validatingwebhookconfigurations
eventually lacks_proxy kubectl get pods --all-namespaces
lacks_proxy ps -e -o comm

step "kubeadm does not point at the proxy again"
kubectl -n kube-system get configmap kubeadm-config -o 'jsonpath={.data.ClusterConfiguration}' >cluster.yaml
rm "$manifest"
kubeadm init phase control-plane apiserver --config cluster.yaml
eventually api_uses "$etcd"
