# Emulation is slow, so the cluster runs as little as it can and waits long.
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
nodeRegistration:
  imagePullPolicy: Never
  ignorePreflightErrors: [NumCPU, SystemVerification]
  kubeletExtraArgs:
    - {name: housekeeping-interval, value: 1m}
skipPhases: [addon, show-join-command]
timeouts: {controlPlaneComponentHealthCheck: 15m, kubeletHealthCheck: 15m, kubernetesAPICall: 15m}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: OLD_VERSION
imageRepository: node.invalid
encryptionAlgorithm: ECDSA-P256
dns: {disabled: true}
proxy: {disabled: true}
apiServer:
  extraEnvs:
    - {name: GOGC, value: "400"}
controllerManager:
  extraArgs:
    - {name: leader-elect, value: "false"}
    - {name: controllers, value: "namespace,serviceaccount,clusterrole-aggregation,csrapproving,csrsigning"}
scheduler:
  extraArgs:
    - {name: leader-elect, value: "false"}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
runtimeRequestTimeout: 15m
