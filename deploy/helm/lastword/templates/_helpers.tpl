{{/* Short enough that "-headless" still fits in a DNS label. */}}
{{- define "lastword.name" -}}
{{- $name := contains "lastword" .Release.Name | ternary .Release.Name (printf "%s-lastword" .Release.Name) -}}
{{- $name | trunc 54 | trimSuffix "-" -}}
{{- end }}

{{- define "lastword.selector" -}}
app.kubernetes.io/name: lastword
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "lastword.labels" -}}
{{ include "lastword.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "lastword.metadata" -}}
name: {{ include "lastword.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "lastword.labels" . | nindent 2 }}
{{- end }}

{{/* The drain, and 10 s for the process to exit after it. */}}
{{- define "lastword.graceSeconds" -}}
{{ add .Values.drain.delaySeconds .Values.drain.seconds 10 }}
{{- end }}

{{/* What the server's container and the init containers have in common. It ends inside securityContext. */}}
{{- define "lastword.container" -}}
{{- $repository := required "set image.repository to where you pushed the image" .Values.image.repository -}}
{{- $tag := .Values.image.tag | default (print .Chart.AppVersion (.Values.gpu.enabled | ternary "-cuda" "")) -}}
image: {{ printf "%s:%s" $repository $tag | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: { drop: [ALL] }
{{- end }}

{{/* A branch or a tag may move between one pod's start and the next. A folder is part of the image. */}}
{{- define "lastword.requireCommit" -}}
{{- if not (or (regexMatch "^[./]" .source) (regexMatch "^[0-9a-f]{40}$" (.revision | default ""))) -}}
{{- $problem := printf "pods may build different weights from %s: set its %s in models.pull to a whole commit" .source .key -}}
{{- fail (printf "%s, which `git ls-remote https://huggingface.co/%s %s` prints" $problem .source (.revision | default "main")) -}}
{{- end -}}
{{- end }}

{{/* The count of pods, until an autoscaler has set it. If an upgrade left it out before, it would fall to 1. */}}
{{- define "lastword.inheritedReplicas" -}}
{{- with lookup "apps/v1" "Deployment" .Release.Namespace (include "lastword.name" .) -}}
{{- if not (contains `"subresource":"scale"` (toJson .metadata.managedFields)) -}}
{{ .spec.replicas }}
{{- end -}}
{{- end -}}
{{- end }}

{{/* The Secret that the chart makes, if nothing else would keep strangers out. */}}
{{- define "lastword.generatedSecret" -}}
{{- if not (or .Values.keys.apiSecret .Values.keys.guardedByMesh .Values.tls.clientCaSecret) -}}
{{ include "lastword.name" . }}-generated-key
{{- end -}}
{{- end }}

{{/* The Secrets in use, by the name of their folder under /secrets. */}}
{{- define "lastword.secrets" -}}
{{- with .Values.keys.apiSecret | default (include "lastword.generatedSecret" .) }}
api-keys: {{ quote . }}
{{- end }}
{{- with .Values.keys.adminSecret }}
admin-keys: {{ quote . }}
{{- end }}
{{- with .Values.tls.secret }}
tls: {{ quote . }}
{{- end }}
{{- with .Values.tls.clientCaSecret }}
client-ca: {{ quote . }}
{{- end }}
{{- end }}
