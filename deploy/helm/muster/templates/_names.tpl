{{/* What every object's name starts with. */}}
{{- define "muster.prefix" -}}
{{- if contains "muster" .Release.Name }}{{ .Release.Name }}{{ else }}{{ .Release.Name }}-muster{{ end -}}
{{- end }}

{{- define "muster.scheduler" -}}
{{ include "muster.prefix" . }}-scheduler
{{- end }}

{{- define "muster.schedulerSecret" -}}
{{ .Values.tls.secretName | default (include "muster.scheduler" .) }}
{{- end }}

{{- define "muster.selector" -}}
app.kubernetes.io/name: muster
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: scheduler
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
