{{- if .Values.scheduler.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "muster.metadata" (list . (include "muster.scheduler" .)) | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- include "muster.serviceType" .Values.service | nindent 2 }}
  selector:
    {{- include "muster.selector" . | nindent 4 }}
  ports:
    - {name: scheduler, port: 7470, targetPort: scheduler}
    {{- if .Values.relay.enabled }}
    - {name: relay, port: 7472, targetPort: relay}
    {{- end }}
{{- end }}
