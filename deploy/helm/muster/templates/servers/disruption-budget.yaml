{{- if gt (int .Values.servers.replicas) 1 }}
{{- $root := set (pick . "Values" "Release" "Chart") "Component" "server" }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "muster.metadata" (list $root (include "muster.server" .)) | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "muster.selector" $root | nindent 6 }}
{{- end }}
