{{- if .Values.servers.plan }}
{{- $root := set (pick . "Values" "Release" "Chart") "Component" "server" }}
{{- $name := include "muster.server" . }}
{{- $servers := .Values.servers }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "muster.metadata" (list $root $name) | nindent 2 }}
data:
  plan.json: {{ set (deepCopy $servers.plan) "model" (print "/etc/muster/model/" $servers.model.file) | toJson | quote }}
{{- end }}
