// Package kubeadm puts the proxy before the kube-apiserver of one control-plane
// node, and takes it out again.
//
// Install and Uninstall only look at the node, and return a plan. Every step of
// a plan can be repeated and every file is replaced in one step, so a run that
// was cut off is finished by the next. Nothing is remembered between runs but
// what the node's files show. The flags that were switched are recorded in an
// annotation of kube-apiserver's manifest, in the same write as the switch.
//
// # Why a unit keeps the flag
//
// "kubeadm upgrade" writes that manifest anew from the ClusterConfiguration.
// The flag could go there, but the ClusterConfiguration is one for all nodes. A
// node that has no proxy yet, or that joins later, would get an API server with
// no etcd. A node that left the proxy in an emergency would be sent back to it.
// And an operator's own kubeadm file would drop the flag in silence.
//
// So each node keeps its own flag. The keeper, a systemd path unit, sees the
// manifest change and runs Keep, which switches the flag again if the proxy
// answers. It takes a moment, while the kubelet needs seconds to stop the old
// API server, so the API server restarts only once. Keep acts only on a manifest
// without the annotation: an edit by hand leaves the annotation, and stands.
package kubeadm
