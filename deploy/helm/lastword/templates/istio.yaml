{{- if .Values.istio.enabled }}
{{- if .Values.tls.secret }}
{{- fail "Istio cannot balance or retry calls inside the server's TLS: unset tls.secret and use the mesh's" }}
{{- end }}
{{- $host := include "lastword.name" . }}
{{- $retryOn := "unavailable,cancelled,connect-failure,refused-stream,reset" -}}
# The settings of deploy/envoy/envoy.yaml. Istio has no time-outs, and retries on another pod, by default.
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata:
  {{- include "lastword.metadata" . | nindent 2 }}
spec:
  host: {{ $host }}
  trafficPolicy:
    loadBalancer: { simple: LEAST_REQUEST }
    connectionPool:
      tcp:
        connectTimeout: 1s
        # A node that loses power closes no connection.
        tcpKeepalive: { time: 5s, interval: 5s, probes: 2 }
      http: { maxRetries: 65536 }
  subsets:
    # The same pods. With one policy for all calls, those with no session would get a pod at random.
    - name: sessions
      labels:
        {{- include "lastword.selector" . | nindent 8 }}
      trafficPolicy:
        loadBalancer:
          consistentHash: { httpHeaderName: lastword-session }
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata:
  {{- include "lastword.metadata" . | nindent 2 }}
spec:
  hosts: [{{ $host }}]
  http:
    - match:
        - headers:
            lastword-session: { regex: ".+" }
      route:
        - destination: { host: {{ $host }}, subset: sessions }
      retries:
        attempts: 3
        retryOn: {{ $retryOn }},resource-exhausted
    - route:
        - destination: { host: {{ $host }} }
      retries:
        attempts: 3
        retryOn: {{ $retryOn }}
{{- end }}
