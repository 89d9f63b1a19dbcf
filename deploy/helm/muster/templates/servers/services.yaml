{{- if .Values.servers.replicas }}
{{- $root := set (pick . "Values" "Release" "Chart") "Component" "server" }}
{{- $name := include "muster.server" . }}
{{- $servers := .Values.servers }}
apiVersion: v1
kind: Service
metadata:
  {{- include "muster.metadata" (list $root $name) | nindent 2 }}
  {{- with $servers.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- include "muster.serviceType" $servers.service | nindent 2 }}
  selector:
    {{- include "muster.selector" $root | nindent 4 }}
  ports:
    - {name: server, port: 7471, targetPort: server}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "muster.metadata" (list $root (printf "%s-ops" $name)) | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "muster.selector" $root | nindent 4 }}
  ports:
    - {name: ops, port: 7480, targetPort: ops}
{{- end }}
