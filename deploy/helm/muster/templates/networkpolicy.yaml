{{- if and .Values.scheduler.enabled .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "muster.metadata" (list . (include "muster.scheduler" .)) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "muster.selector" . | nindent 6 }}
  # The scheduler never dials, so there is no egress rule.
  policyTypes: [Ingress, Egress]
  {{- /* A rule with an empty `from` would let everybody in, so such a rule is left out. */}}
  ingress:
    {{- with .Values.networkPolicy.from }}
    - from:
        {{- toYaml . | nindent 8 }}
      ports:
        - port: 7470
        {{- if $.Values.relay.enabled }}
        - port: 7472
        {{- end }}
    {{- end }}
    {{- if .Values.servers.job }}
    - from:
        - podSelector:
            matchLabels:
              {{- include "muster.selector" (dict "Release" .Release "Component" "server") | nindent 14 }}
      ports:
        - port: 7470
        {{- if .Values.relay.enabled }}
        - port: 7472
        {{- end }}
    {{- end }}
    {{- with .Values.networkPolicy.opsFrom }}
    - from:
        {{- toYaml . | nindent 8 }}
      ports:
        - port: 7480
    {{- end }}
{{- end }}
