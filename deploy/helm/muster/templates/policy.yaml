{{- with .Values.policy.rules }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "muster.metadata" (list $ (include "muster.scheduler" $)) | nindent 2 }}
data:
  policy.json: {{ dict "rules" . | toJson | quote }}
{{- end }}
