{{- if and .Values.servers.replicas .Values.networkPolicy.enabled }}
{{- $root := set (pick . "Values" "Release" "Chart") "Component" "server" }}
{{- $name := include "muster.server" . }}
{{- $servers := .Values.servers }}
{{- $callers := dict "7471" $servers.clientsFrom "7480" .Values.networkPolicy.opsFrom }}
{{- if $servers.job }}
{{- $own := dict "podSelector" (dict "matchLabels" (include "muster.selector" $root | fromYaml)) }}
{{- $workers := empty $servers.workers | ternary list ($servers.workersFrom | default list) }}
{{- $_ := set $callers "7473" (prepend $workers $own) }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "muster.metadata" (list $root $name) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "muster.selector" $root | nindent 6 }}
  # A server that stands alone never dials. One in a job needs DNS, the scheduler and its peers.
  policyTypes: [Ingress{{ if not $servers.job }}, Egress{{ end }}]
  ingress:
    {{- range $port, $peers := $callers }}
    {{- with $peers }}
    - from:
        {{- toYaml . | nindent 8 }}
      ports:
        - port: {{ $port }}
    {{- end }}
    {{- end }}
{{- end }}
