{{- if .Values.tls.certManager.enabled }}
{{- $manager := .Values.tls.certManager }}
{{- $name := include "muster.scheduler" . }}
{{- $service := printf "%s.%s" $name .Release.Namespace }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "muster.metadata" (list . $name) | nindent 2 }}
spec:
  secretName: {{ include "muster.schedulerSecret" . | quote }}
  commonName: scheduler
  uris: ["muster://scheduler/scheduler"]
  # localhost is for `kubectl port-forward`.
  dnsNames:
    {{- $own := list $name $service (printf "%s.svc" $service) (printf "%s.svc.%s" $service $manager.clusterDomain) "localhost" }}
    {{- concat $own ($manager.dnsNames | default list) | uniq | toYaml | nindent 4 }}
  {{- with $manager.ipAddresses }}
  ipAddresses:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef:
    {{- toYaml $manager.issuerRef | nindent 4 }}
{{- range $manager.callers }}
{{- $secret := printf "%s-%s" (include "muster.prefix" $) .name }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "muster.metadata" (list $ $secret) | nindent 2 }}
spec:
  secretName: {{ quote $secret }}
  commonName: {{ quote .name }}
  uris:
    - {{ printf "muster://%s/%s%s" .kind .name (empty .job | ternary "" (print "?job=" .job)) | quote }}
  usages: [digital signature, client auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef:
    {{- toYaml $manager.issuerRef | nindent 4 }}
{{- end }}
{{- end }}
