{{/*
For each entry of .Values.secrets: the setting that each of its keys fills.
The key "" stands for the whole Secret, as a directory.
*/}}
{{- define "quotaproxy.secretSettings" -}}
server: {tls.crt: tls.cert_file, tls.key: tls.key_file}
clientCA: {ca.crt: tls.client_ca_file}
etcdCA: {ca.crt: etcd.tls.ca_file}
etcdClient: {tls.crt: etcd.tls.cert_file, tls.key: etcd.tls.key_file}
etcdPassword: {password: etcd.password_file}
forwardClient: {tls.crt: etcd.forward.cert_file, tls.key: etcd.forward.key_file}
forwardCerts: {"": etcd.forward.certs_dir}
kubeconfig: {kubeconfig: apiserver.kubeconfig}
webhook: {tls.crt: apiserver.webhook.cert_file, tls.key: apiserver.webhook.key_file}
{{- end -}}

{{/*
Takes (list CONFIG PATH VALUE ADVICE) and sets a setting that is the chart's,
unless VALUE is empty. It fails with ADVICE if the user has set it.
*/}}
{{- define "quotaproxy.own" -}}
{{- $section := index . 0 }}{{ $path := splitList "." (index . 1) }}{{ $value := index . 2 }}
{{- range initial $path }}
  {{- $next := get $section . | default dict }}
  {{- if $value }}{{ $_ := set $section . $next }}{{ end }}
  {{- $section = $next }}
{{- end }}
{{- if hasKey $section (last $path) }}{{ fail (printf "config.%s belongs to the chart: %s" (index . 1) (index . 3)) }}{{ end }}
{{- if $value }}{{ $_ := set $section (last $path) $value }}{{ end }}
{{- end -}}

{{/* The whole configuration file. */}}
{{- define "quotaproxy.config" -}}
{{- include "quotaproxy.validate" . }}
{{- $config := deepCopy .Values.config }}
{{- include "quotaproxy.own" (list $config "listen" (ternary "off" ":23790" .Values.watchOnly) "set service.port or watchOnly") }}
{{- include "quotaproxy.own" (list $config "admin.listen" ":23791" "remove it") }}
{{- include "quotaproxy.own" (list $config "admin.tls" "" "the probes need plain HTTP; use networkPolicy.adminFrom") }}
{{- include "quotaproxy.own" (list $config "data_dir" "" "remove it") }}
{{- /* A single pod has company during a rollout, so it is left to find out. */}}
{{- include "quotaproxy.own" (list $config "replicas" (ternary .Values.replicas "" (gt (int .Values.replicas) 1)) "set replicas") }}
{{- include "quotaproxy.own" (list $config "apiserver.webhook.listen" (ternary ":23792" "" .Values.webhook.enabled) "set webhook.enabled") }}
{{- range $name, $settings := include "quotaproxy.secretSettings" . | fromYaml }}
  {{- range $key, $setting := $settings }}
    {{- $file := printf "/etc/quotaproxy-secrets/%s/%s" (lower $name) $key | clean }}
    {{- include "quotaproxy.own" (list $config $setting (ternary "" $file (empty (get $.Values.secrets $name))) (printf "set secrets.%s" $name)) }}
  {{- end }}
{{- end }}
{{- if not .Values.watchOnly }}
  {{- $_ := set $config "advertise_urls" ($config.advertise_urls | default (list (include "quotaproxy.url" .))) }}
{{- end }}
{{- toYaml $config }}
{{- end -}}

{{/* Changes only with the settings that a reload does not apply. */}}
{{- define "quotaproxy.restartChecksum" -}}
{{- $config := include "quotaproxy.config" . | fromYaml }}
{{- list (omit $config "quotas" "database" "replicas" "when_stale" "log") (dig "log" "format" "" $config) | toJson | sha256sum }}
{{- end -}}

{{- define "quotaproxy.validate" -}}
{{- $v := .Values }}
{{- if not $v.image }}
  {{- fail "image is required: build deploy/Dockerfile and push it where this cluster can pull it" }}
{{- else if not (dig "etcd" "endpoints" "" $v.config) }}
  {{- fail "config.etcd.endpoints is required" }}
{{- else if and $v.dataClaim (ne (int $v.replicas) 1) }}
  {{- fail "dataClaim needs replicas: 1, since each replica needs a data_dir of its own" }}
{{- else if and $v.secrets.etcdClient (not $v.watchOnly) (not (dig "etcd" "forward" "identity" "" $v.config)) }}
  {{- fail "secrets.etcdClient needs config.etcd.forward.identity: none, shared or client" }}
{{- else if and (or $v.webhook.enabled $v.secrets.kubeconfig) (not (kindIs "map" $v.config.apiserver)) }}
  {{- fail "webhook.enabled and secrets.kubeconfig need config.apiserver" }}
{{- else if ne $v.webhook.enabled (not (empty $v.secrets.webhook)) }}
  {{- fail "webhook.enabled and secrets.webhook go together" }}
{{- else if and $v.webhook.enabled (include "quotaproxy.inCluster" .) (not (or $v.webhook.caBundle $v.webhook.annotations)) }}
  {{- fail "the webhook needs webhook.caBundle, or webhook.annotations that have it injected" }}
{{- else if and $v.serviceMonitor.enabled $v.networkPolicy.enabled (not $v.networkPolicy.adminFrom) }}
  {{- fail "the network policy would block the ServiceMonitor: name Prometheus in networkPolicy.adminFrom" }}
{{- end }}
{{- end -}}
