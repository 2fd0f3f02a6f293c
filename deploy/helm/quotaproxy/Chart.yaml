apiVersion: v2
name: quotaproxy
description: Byte quotas for the tenants of a shared etcd
type: application
version: 0.1.0
# For the preStop sleep and the webhook's matchConditions.
kubeVersion: ">=1.30.0-0"
