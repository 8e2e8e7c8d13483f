{{- with include "lastword.generatedSecret" . -}}
{{- /* An upgrade keeps whatever the Secret holds by then, keys that were added or removed included. */ -}}
{{- $existing := lookup "v1" "Secret" $.Release.Namespace . -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ . }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "lastword.labels" $ | nindent 4 }}
data:
  keys: {{ dig "data" "keys" (randAlphaNum 32 | sha256sum | trunc 32 | b64enc) $existing | quote }}
{{- end }}
