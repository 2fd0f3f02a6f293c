# /etc/kubernetes/manifests/quotaproxy.yaml on each control-plane node.
apiVersion: v1
kind: Pod
metadata:
  name: quotaproxy
  namespace: kube-system
  labels:
    component: quotaproxy
    tier: control-plane
spec:
  hostNetwork: true
  # No admission fills in the number for a static pod.
  priorityClassName: system-node-critical
  priority: 2000001000
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext:
    # kubeadm's keys are root's, with mode 0600. Copies for another user would
    # miss their renewal.
    runAsUser: 0
    runAsGroup: 0
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: quotaproxy
      image: quotaproxy:local
      imagePullPolicy: IfNotPresent
      args: [serve, --config, /etc/quotaproxy/quotaproxy.yaml]
      # serve ignores these. They let "kubectl exec" run scan, verify and quota.
      env:
        - {name: ETCDCTL_ENDPOINTS, value: "https://127.0.0.1:2379"}
        - {name: ETCDCTL_CACERT, value: /etc/kubernetes/pki/etcd/ca.crt}
        - {name: ETCDCTL_CERT, value: /etc/kubernetes/pki/apiserver-etcd-client.crt}
        - {name: ETCDCTL_KEY, value: /etc/kubernetes/pki/apiserver-etcd-client.key}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      # No memory limit: reaching it would cut kube-apiserver off from etcd.
      resources:
        requests: {cpu: 100m, memory: 128Mi}
      # Without "host" the kubelet would probe the node's address, where nothing
      # listens. /livez does not depend on etcd, so etcd's trouble restarts nothing.
      startupProbe:
        httpGet: {host: 127.0.0.1, port: 23791, path: /livez}
        periodSeconds: 2
        timeoutSeconds: 15
        failureThreshold: 150
      livenessProbe:
        httpGet: {host: 127.0.0.1, port: 23791, path: /livez}
        timeoutSeconds: 15
        failureThreshold: 8
      readinessProbe:
        httpGet: {host: 127.0.0.1, port: 23791, path: /readyz}
        periodSeconds: 5
        timeoutSeconds: 15
      volumeMounts:
        # A directory, so that a file replaced by an editor is seen.
        - {name: config, mountPath: /etc/quotaproxy, readOnly: true}
        - {name: data, mountPath: /var/lib/quotaproxy}
        # Single files, since their directories hold the CAs' keys too.
        - {name: ca-crt, mountPath: /etc/kubernetes/pki/etcd/ca.crt, readOnly: true}
        - {name: server-crt, mountPath: /etc/kubernetes/pki/etcd/server.crt, readOnly: true}
        - {name: server-key, mountPath: /etc/kubernetes/pki/etcd/server.key, readOnly: true}
        - {name: client-crt, mountPath: /etc/kubernetes/pki/apiserver-etcd-client.crt, readOnly: true}
        - {name: client-key, mountPath: /etc/kubernetes/pki/apiserver-etcd-client.key, readOnly: true}
  volumes:
    - {name: config, hostPath: {type: Directory, path: /etc/quotaproxy}}
    - {name: data, hostPath: {type: DirectoryOrCreate, path: /var/lib/quotaproxy}}
    - {name: ca-crt, hostPath: {type: File, path: /etc/kubernetes/pki/etcd/ca.crt}}
    - {name: server-crt, hostPath: {type: File, path: /etc/kubernetes/pki/etcd/server.crt}}
    - {name: server-key, hostPath: {type: File, path: /etc/kubernetes/pki/etcd/server.key}}
    - {name: client-crt, hostPath: {type: File, path: /etc/kubernetes/pki/apiserver-etcd-client.crt}}
    - {name: client-key, hostPath: {type: File, path: /etc/kubernetes/pki/apiserver-etcd-client.key}}
