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

{{/* What the server's container and the init containers have in common. */}}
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
