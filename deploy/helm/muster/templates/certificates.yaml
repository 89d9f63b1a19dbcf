{{- if .Values.tls.certManager.enabled }}
{{- $manager := .Values.tls.certManager }}
{{- $own := dict "name" (include "muster.authority" .) "kind" "Issuer" "group" "cert-manager.io" }}
{{- $issuer := empty $manager.issuerRef.name | ternary $own $manager.issuerRef }}
{{- $daemons := list }}
{{- if .Values.scheduler.enabled }}
{{- $daemons = append $daemons (dict "kind" "scheduler" "hosts" $manager "usages" (list "server auth")) }}
{{- end }}
{{- with .Values.servers }}
{{- if .replicas }}
{{- $daemons = append $daemons (dict "kind" "server" "hosts" . "job" .job "usages" (list "server auth" "client auth")) }}
{{- end }}
{{- end }}
{{- range $daemons }}
{{- $root := set (pick $ "Values" "Release" "Chart") "Component" .kind }}
{{- $name := include (print "muster." .kind) $ }}
{{- $service := printf "%s.%s" $name $.Release.Namespace }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "muster.metadata" (list $root $name) | nindent 2 }}
spec:
  secretName: {{ include "muster.secret" $root | quote }}
  commonName: {{ .kind }}
  uris:
    - {{ printf "muster://%s/%s%s" .kind .kind (empty .job | ternary "" (print "?job=" .job)) | quote }}
  # localhost is for `kubectl port-forward`.
  dnsNames:
    {{- $hosts := list $name $service (printf "%s.svc" $service) (printf "%s.svc.%s" $service $manager.clusterDomain) "localhost" }}
    {{- concat $hosts (.hosts.dnsNames | default list) | uniq | toYaml | nindent 4 }}
  {{- with .hosts.ipAddresses }}
  ipAddresses:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  usages: {{ prepend .usages "digital signature" | toJson }}
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef:
    {{- toYaml $issuer | nindent 4 }}
{{- end }}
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
    {{- toYaml $issuer | nindent 4 }}
{{- end }}
{{- end }}
