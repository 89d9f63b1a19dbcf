{{/* What every object's name starts with. */}}
{{- define "muster.prefix" -}}
{{- if contains "muster" .Release.Name }}{{ .Release.Name }}{{ else }}{{ .Release.Name }}-muster{{ end -}}
{{- end }}

{{- define "muster.scheduler" -}}
{{ include "muster.prefix" . }}-scheduler
{{- end }}

{{- define "muster.server" -}}
{{ include "muster.prefix" . }}-server
{{- end }}

{{- define "muster.schedulerSecret" -}}
{{ .Values.tls.secretName | default (include "muster.scheduler" .) }}
{{- end }}

{{- define "muster.serverSecret" -}}
{{ .Values.servers.secretName | default (include "muster.server" .) }}
{{- end }}

{{/* From here on, a root whose Component is "server" means the servers, and another the scheduler. */}}
{{- define "muster.secret" -}}
{{ include (printf "muster.%sSecret" (.Component | default "scheduler")) . }}
{{- end }}

{{- define "muster.selector" -}}
app.kubernetes.io/name: muster
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: {{ .Component | default "scheduler" }}
{{- end }}

{{- define "muster.labels" -}}
{{ include "muster.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service | quote }}
{{- end }}

{{/* Takes a list: the root, and the object's name. */}}
{{- define "muster.metadata" -}}
name: {{ last . | quote }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "muster.labels" (first .) | nindent 2 }}
{{- end }}

{{/* The authority that the chart makes if it is given no issuer. */}}
{{- define "muster.authority" -}}
{{ include "muster.prefix" . }}-authority
{{- end }}

{{- define "muster.trustBundle" -}}
{{ dig "trustBundle" "configMap" "" .Values.tls }}
{{- end }}
