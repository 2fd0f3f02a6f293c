# Makes the cluster. The disk is then kept, so nothing here may use quotaproxy.

# The cluster calls itself by the first release of kubeadm's series, so that an
# upgrade has a step to take. Both versions' images hold the same programs.
new=$(kubeadm version -o short)
old=${new%.*}.0
sed "s/OLD_VERSION/$old/" kubeadm.yaml >/root/kubeadm.yaml

step "import the images"
ctr -n k8s.io images import /root/image.tar
rm /root/image.tar
images=$(kubeadm config images list --config /root/kubeadm.yaml)
sort -u <<<"$images"$'\n'"${images//$old/$new}" | xargs ctr -n k8s.io images tag node.invalid/pause:1

step "kubeadm init"
kubeadm init --config /root/kubeadm.yaml --skip-token-print
kubectl wait --for=condition=Ready --timeout=10m node/node

# These two never talk to etcd, and would slow each start of kube-apiserver. Only the upgrade needs them.
mkdir /root/idle
mv /etc/kubernetes/manifests/kube-{controller-manager,scheduler}.yaml /root/idle
