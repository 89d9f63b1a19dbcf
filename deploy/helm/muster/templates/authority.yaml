{{- if and .Values.tls.certManager.enabled (not .Values.tls.certManager.issuerRef.name) }}
{{- $name := include "muster.authority" . }}
{{- $signer := printf "%s-self-signed" $name }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "muster.metadata" (list . $signer) | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "muster.metadata" (list . $name) | nindent 2 }}
spec:
  secretName: {{ quote $name }}
  isCA: true
  commonName: {{ quote $name }}
  duration: 87600h
  # cert-manager reissues no certificate when it renews their authority, so that must keep its key.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {name: {{ quote $signer }}, kind: Issuer, group: cert-manager.io}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "muster.metadata" (list . $name) | nindent 2 }}
spec:
  ca:
    secretName: {{ quote $name }}
{{- end }}
