# The first boot: the service under systemd, and then the pod in its place.
# shellcheck source=test/node/guest/checks.sh
. ./checks.sh
install bin/quotaproxy /usr/local/bin/
checkpoint=/var/lib/quotaproxy/quotaproxy-checkpoint

step "versions"
quotaproxy version
kubelet --version
containerd --version
etcd --version | sed -n 1p
systemctl --version | sed -n 1p

step "the service, installed as docs/deploy.md says, serves"
systemd-run --unit plain-etcd -p Type=notify -p TimeoutStartSec=10min etcd --data-dir /run/plain-etcd \
	--listen-client-urls http://127.0.0.1:12379 --advertise-client-urls http://127.0.0.1:12379 --listen-peer-urls http://127.0.0.1:12380
useradd --system --user-group --no-create-home --shell /usr/sbin/nologin quotaproxy
install -D -m 0644 config/examples/warn-only.yaml "$config"
sed -i 's/:2379"/:12379"/' "$config"
install -m 0644 deploy/systemd/quotaproxy.service /etc/systemd/system/
systemctl enable --now quotaproxy
eventually proxy_ready
says revision get "http://$proxy/v3/kv/put" -d "{\"key\": \"$(printf /shop/a | base64)\"}"
usage_has '.groups[] | select(.name == "apps/shop") | .keys == 1'

step "reload fails on a bad file, and takes a good one"
pid=$(systemctl show -P MainPID quotaproxy)
sed -i 's/100MiB/plenty/' "$config"
fails systemctl reload quotaproxy
sed -i 's/plenty/1KiB/' "$config"
systemctl reload quotaproxy
eventually usage_has '.groups[] | select(.name == "apps/shop") | .max_bytes == 1024'
says "^$pid\$" systemctl show -P MainPID quotaproxy

step "restart fails when the proxy's port is taken"
echo 'listen: 127.0.0.1:12379' >>"$config"
fails systemctl restart quotaproxy
eventually says 'address already in use' journalctl -u quotaproxy
sed -i '$d' "$config"
systemctl restart quotaproxy
eventually proxy_ready

step "the service goes, and leaves its data"
systemctl disable --now quotaproxy
systemctl stop plain-etcd
rm /etc/systemd/system/quotaproxy.service
systemctl daemon-reload
says '^quotaproxy$' stat -c %U "$checkpoint"

step "containerd imports and runs the output of quotaproxy image"
ctr -n trial images import image.tar
image=$(ctr -n trial images list -q)
diff <(quotaproxy version) <(ctr -n trial run --rm "$image" trial quotaproxy version)
ctr -n trial images remove "$image"

step "install, as docs/start.md says: in warn mode first"
rm "$config"
eventually api_uses "$etcd"
quotaproxy kubeadm install --yes
eventually api_uses "$proxy"
says 'namespaces/kube-system' quotaproxy usage
usage_has '[.groups[].mode] | index("hard") == null'

step "and then with a hard limit, which restarts nothing"
cat >rules.yaml <<'EOF'
quotas:
  - name: namespaces
    kubernetes: {per: namespace}
    max_bytes: 100KiB
    mode: hard
EOF
# The kubelet acts on a manifest only later, so the files are compared too.
running() { pids && sha256sum /etc/kubernetes/manifests/*; }
before=$(running)
quotaproxy kubeadm install --config rules.yaml --yes
eventually usage_has '.groups[] | select(.name == "namespaces/default") | .mode == "hard"'
diff <(echo "$before") <(running)

step "a full namespace"
kubectl create namespace full
kubectl create namespace neighbour
create ConfigMap full first 90
limit_holds installed
kubectl -n full delete configmap first
create ConfigMap full second 90
says namespaces/full quotaproxy usage

step "the proxy reads ResourceQuotas with its own kubeconfig"
kubectl -n neighbour create quota storage --hard=quotaproxy.io/etcd-bytes=99Ki
eventually usage_has '.groups[] | select(.name == "namespaces/neighbour") | .max_bytes == 99 * 1024'

step "the pod writes its checkpoint where the service left one"
eventually grep -q /registry/ "$checkpoint"
usage_has '.problems | length == 0'

step "an install that restarts the pod, as an upgrade of the proxy does"
before=$(pgrep -x quotaproxy)
echo 'log: {format: console}' >>rules.yaml
quotaproxy kubeadm install --config rules.yaml --yes
test ! -d "/proc/$before"
eventually api_uses "$proxy"
