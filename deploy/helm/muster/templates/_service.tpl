{{/* Takes the service values. A NetworkPolicy must see callers' own addresses: otherwise an ipBlock
matches none of them, and a caller that comes through the pod's own node is always let in. */}}
{{- define "muster.serviceType" -}}
type: {{ .type | quote }}
{{- if ne .type "ClusterIP" }}
externalTrafficPolicy: {{ .externalTrafficPolicy | default "Local" | quote }}
{{- end }}
{{- end }}
