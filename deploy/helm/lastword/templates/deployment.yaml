{{- if not (or .Values.models.volume .Values.models.pull) }}
{{- fail "there is no model to serve: set models.volume or models.pull" }}
{{- end }}
{{- if and .Values.tls.clientCaSecret (not .Values.tls.secret) }}
{{- fail "tls.clientCaSecret needs tls.secret" }}
{{- end }}
{{- $http := .Values.http | default dict }}
{{- $secrets := include "lastword.secrets" . | fromYaml -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "lastword.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- else if include "lastword.inheritedReplicas" . }}
  replicas: {{ include "lastword.inheritedReplicas" . }}
  {{- end }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 25% }
  progressDeadlineSeconds: 1800 # a pod may have to download its models
  selector:
    matchLabels:
      {{- include "lastword.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "lastword.labels" . | nindent 8 }}
        {{- if .Values.istio.enabled }}
        sidecar.istio.io/inject: "true"
        {{- end }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8002"
        {{- if .Values.istio.enabled }}
        # By default the sidecar leaves after 5 s, and takes the open streams with it.
        proxy.istio.io/config: "terminationDrainDuration: {{ sub (include "lastword.graceSeconds" .) 2 }}s"
        {{- end }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      # A Service named lastword-grpc would set LASTWORD_GRPC_PORT to a URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ include "lastword.graceSeconds" . }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      {{- if not .Values.models.volume }}
      initContainers:
        {{- range $index, $model := .Values.models.pull }}
        {{- include "lastword.requireCommit" (dict "source" .source "revision" .revision "key" "revision") }}
        - name: pull-{{ $index }}
          {{- include "lastword.container" $ | nindent 10 }}
            {{- if $.Values.istio.enabled }}
            # Until the sidecar runs, Istio's CNI lets out only the packets of the sidecar's own user.
            runAsUser: 1337
            {{- end }}
          command: [pull-once]
          args:
            - {{ quote .name }}
            - {{ quote .source }}
            {{- with .revision }}
            - {{ printf "--revision=%s" . | quote }}
            {{- end }}
            {{- if .adapter }}
            {{- include "lastword.requireCommit" (dict "source" .adapter "revision" .adapterRevision "key" "adapterRevision") }}
            - {{ printf "--adapter=%s" .adapter | quote }}
            {{- end }}
            {{- with .adapterRevision }}
            - {{ printf "--adapter-revision=%s" . | quote }}
            {{- end }}
            {{- with .precision }}
            - --precision={{ . }}
            {{- end }}
          env:
            - { name: LASTWORD_MODEL_REPOSITORY, value: /models }
            {{- with .config }}
            - { name: MODEL_CONFIG, value: {{ quote . }} }
            {{- end }}
            {{- with $.Values.models.hubTokenSecret }}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: { name: {{ quote . }}, key: token }
            {{- end }}
            {{- with $.Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          resources:
            {{- toYaml $.Values.resources | nindent 12 }}
          volumeMounts:
            - { name: models, mountPath: /models }
            - { name: tmp, mountPath: /tmp }
        {{- end }}
      {{- end }}
      containers:
        - name: lastword
          {{- include "lastword.container" . | nindent 10 }}
          args:
            - serve
            - --model-repository=/models
            - --offline
            {{- if .Values.gpu.enabled }}
            - --device=cuda
            {{- end }}
            - --log-format={{ .Values.logFormat }}
            - --drain-delay-seconds={{ int .Values.drain.delaySeconds }}
            - --drain-seconds={{ int .Values.drain.seconds }}
            {{- with .Values.maxConnectionAgeSeconds }}
            - --max-connection-age={{ int . }}
            {{- end }}
            {{- if hasKey $secrets "api-keys" }}
            - --api-key-file=/secrets/api-keys/keys
            {{- end }}
            {{- if .Values.keys.adminSecret }}
            - --admin-key-file=/secrets/admin-keys/keys
            {{- end }}
            {{- if .Values.tls.secret }}
            - --tls-cert=/secrets/tls/tls.crt
            - --tls-key=/secrets/tls/tls.key
            {{- end }}
            {{- if .Values.tls.clientCaSecret }}
            - --tls-client-ca=/secrets/client-ca/ca.crt
            {{- end }}
            {{- if $http.enabled }}
            - --http-port=8080
            {{- range $http.corsOrigins }}
            - {{ printf "--cors-origin=%s" . | quote }}
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - { name: grpc, containerPort: 8001 }
            - { name: metrics, containerPort: 8002 }
            {{- if $http.enabled }}
            - { name: http, containerPort: 8080 }
            {{- end }}
          # Over HTTP, because the kubelet's gRPC probes cannot pass TLS. The port answers while models
          # load, so the start-up probe need not allow for their size.
          startupProbe:
            httpGet: { path: /livez, port: metrics }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /livez, port: metrics }
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            {{- $gpu := .Values.gpu.enabled | ternary (dict "limits" (dict "nvidia.com/gpu" 1)) dict }}
            {{- merge (deepCopy .Values.resources) $gpu | toYaml | nindent 12 }}
          volumeMounts:
            - { name: models, mountPath: /models, readOnly: true }
            - { name: tmp, mountPath: /tmp }
            {{- /* Whole folders: a subPath would never see a Secret change. */}}
            {{- range $folder, $secret := $secrets }}
            - { name: {{ $folder }}, mountPath: /secrets/{{ $folder }}, readOnly: true }
            {{- end }}
      volumes:
        - name: models
          {{- .Values.models.volume | default (dict "emptyDir" dict) | toYaml | nindent 10 }}
        - name: tmp
          emptyDir: {}
        {{- range $folder, $secret := $secrets }}
        - name: {{ $folder }}
          secret: { secretName: {{ quote $secret }} }
        {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "lastword.selector" . | nindent 14 }}
      {{- if and .Values.gpu.enabled .Values.gpu.runtimeClassName }}
      runtimeClassName: {{ quote .Values.gpu.runtimeClassName }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key, $value := pick .Values "nodeSelector" "tolerations" "affinity" }}
      {{- with $value }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
