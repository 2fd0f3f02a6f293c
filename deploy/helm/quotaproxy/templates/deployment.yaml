apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "quotaproxy.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "quotaproxy.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if .Values.dataClaim }}
    # Only one pod at a time can hold data_dir.
    type: Recreate
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels:
      {{- include "quotaproxy.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "quotaproxy.selector" . | nindent 8 }}
      annotations:
        {{- merge (dict "quotaproxy.io/config" (include "quotaproxy.restartChecksum" .)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "quotaproxy.name" . }}
      automountServiceAccountToken: {{ include "quotaproxy.inCluster" . | default "false" }}
      # Service links would be named QUOTAPROXY_*, as settings are.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "quotaproxy.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: quotaproxy
          image: {{ .Values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args: [serve, --config, /etc/quotaproxy/quotaproxy.yaml, --data-dir, /var/lib/quotaproxy]
          ports:
            {{- if not .Values.watchOnly }}
            - {name: client, containerPort: 23790}
            {{- end }}
            - {name: admin, containerPort: 23791}
            {{- if .Values.webhook.enabled }}
            - {name: webhook, containerPort: 23792}
            {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          startupProbe:
            httpGet: {port: admin, path: /livez}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {port: admin, path: /livez}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {port: admin, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # Keep accepting until the Service has stopped sending connections.
            preStop:
              sleep: {seconds: 5}
          volumeMounts:
            - {name: config, mountPath: /etc/quotaproxy, readOnly: true}
            - {name: data, mountPath: /var/lib/quotaproxy}
            {{- range $name, $secret := .Values.secrets }}
            {{- if $secret }}
            - {name: secret-{{ lower $name }}, mountPath: /etc/quotaproxy-secrets/{{ lower $name }}, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "quotaproxy.name" . }}
        - name: data
          {{- with .Values.dataClaim }}
          persistentVolumeClaim: {claimName: {{ . | quote }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- range $name, $settings := include "quotaproxy.secretSettings" . | fromYaml }}
        {{- with get $.Values.secrets $name }}
        - name: secret-{{ lower $name }}
          secret:
            secretName: {{ . | quote }}
            defaultMode: 288  # 0440
            {{- if not (hasKey $settings "") }}
            items:
              {{- range $key, $_ := $settings }}
              - {key: {{ $key }}, path: {{ $key }}}
              {{- end }}
            {{- end }}
        {{- end }}
        {{- end }}
