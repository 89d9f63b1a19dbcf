{{- if .Values.scheduler.enabled }}
# The ops port checks nobody, so it stays out of the Service that may face outward.
apiVersion: v1
kind: Service
metadata:
  {{- include "muster.metadata" (list . (printf "%s-ops" (include "muster.scheduler" .))) | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "muster.selector" . | nindent 4 }}
  ports:
    - {name: ops, port: 7480, targetPort: ops}
{{- end }}
