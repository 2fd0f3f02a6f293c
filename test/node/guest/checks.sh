# What the checks before and after the reboot share.

manifest=/etc/kubernetes/manifests/kube-apiserver.yaml
# shellcheck disable=SC2034 # for the files that read this one
config=/etc/quotaproxy/quotaproxy.yaml
etcd=127.0.0.1:2379
proxy=127.0.0.1:23790

# eventually COMMAND... waits up to five minutes for COMMAND to succeed. Inside it
# a failure does not end a function, so the conditions below are joined with &&.
eventually() {
	local deadline=$((SECONDS + 300)) output
	until output=$("$@" 2>&1); do
		((SECONDS < deadline)) || fail "gave up waiting for: $*"$'\n'"$output"
		sleep 2
	done
}

# says PATTERN COMMAND... wants COMMAND to succeed, and to print a match.
says() {
	local output
	output=$("${@:2}" 2>&1) && [[ $output =~ $1 ]] && return
	echo "wanted a success that matches '$1' from ${*:2}, but got: $output"
	return 1
}

# fails COMMAND... wants COMMAND to fail.
fails() { ! "$@"; }

get() { curl -fsS --max-time 60 "$@"; }
api_ready() { get --cacert /etc/kubernetes/pki/ca.crt https://192.0.2.2:6443/readyz; }
proxy_ready() { get http://127.0.0.1:23791/readyz; }
usage_has() { get 'http://127.0.0.1:23791/api/v1/usage?consistent=true' | jq -Me "$1"; }
pids() { pgrep -f '^[^ ]*(kube-apiserver|quotaproxy serve) '; }

# peers prints which of etcd and the proxy the running kube-apiserver is connected to.
peers() { ss -Htnp state established "( dst $etcd or dst $proxy )" | awk '/"kube-apiserver"/ {print $4}' | sort -u; }
api_uses() { api_ready && says "^$1\$" peers && grep -- "--etcd-servers=https://$1\$" "$manifest"; }

# create KIND NAMESPACE NAME KIB makes an object of about that size.
create() {
	local version=v1
	[[ $1 == Lease ]] && version=coordination.k8s.io/v1
	kubectl create --validate=false -f - <<EOF
{"apiVersion": "$version", "kind": "$1",
 "metadata": {"namespace": "$2", "name": "$3", "annotations": {"filling": "$(printf "%0$(($4 * 1024))d" 0)"}}}
EOF
}

# limit_holds NAME wants the namespace "full" to be so, and its neighbour to take NAME.
limit_holds() {
	# The webhook is not asked about Leases, so this refusal is the proxy's own.
	says 'ResourceExhausted.*quotaproxy: quota exceeded for namespaces/full' fails create Lease full "$1" 80
	# kube-apiserver gives the webhook 2 s, which an emulated machine can miss.
	eventually says 'Forbidden.*admission webhook.*quotaproxy: quota exceeded' fails create ConfigMap full "$1" 30
	says NotFound fails kubectl -n full get configmap "$1"
	create ConfigMap neighbour "$1" 20
}
