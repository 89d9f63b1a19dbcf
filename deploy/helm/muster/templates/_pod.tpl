{{/* What the scheduler's pod and the servers' have in common. */}}

{{- define "muster.podMetadata" -}}
labels:
  {{- include "muster.labels" . | nindent 2 }}
  {{- with .Values.podLabels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with .Values.podAnnotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "muster.podSpec" -}}
automountServiceAccountToken: false
# Service links would add MUSTER_* variables that are not settings.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
  # Otherwise each mount would open the state file to the group.
  fsGroupChangePolicy: OnRootMismatch
  {{- with .Values.podSecurityContext }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $.Values $field }}
{{- dict $field . | toYaml | nindent 0 }}
{{- end }}
{{- end }}
{{- end }}

{{- define "muster.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy | quote }}
# The ops port opens once the state is restored. After that, only a long silence counts:
# thousands of callers that connect at once keep a daemon busy.
startupProbe:
  httpGet: {path: /livez, port: ops}
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 300
readinessProbe:
  {{- /* An upgrade takes the next server once this one is ready. Before Kubernetes 1.34,
  minReadySeconds does not hold back a Parallel StatefulSet. */}}
  {{- if and .Component .Values.servers.job (not .Values.servers.workers) }}
  httpGet: {path: /joinedz, port: ops}
  {{- else }}
  httpGet: {path: /readyz, port: ops}
  {{- end }}
  {{- if and .Component .Values.servers.workers }}
  # These cannot join until there are workers, so they only get a while to do so.
  initialDelaySeconds: 15
  {{- end }}
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 6
livenessProbe:
  httpGet: {path: /livez, port: ops}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{- define "muster.args" -}}
- --ops-listen=:7480
- --tls-dir=/etc/muster/tls
- {{ printf "--log-level=%s" .Values.log.level | quote }}
- {{ printf "--log-format=%s" .Values.log.format | quote }}
{{- if .Values.policy.rules }}
- --policy=/etc/muster/policy/policy.json
{{- end }}
{{- end }}

{{/* Whole directories, never a subPath: those are updated in place, and then reloaded. */}}
{{- define "muster.mounts" -}}
- {name: state, mountPath: /var/lib/muster}
- {name: tls, mountPath: /etc/muster/tls, readOnly: true}
{{- if .Values.policy.rules }}
- {name: policy, mountPath: /etc/muster/policy, readOnly: true}
{{- end }}
{{- end }}

{{- define "muster.volumes" -}}
- name: tls
  {{- with include "muster.trustBundle" . }}
  projected:
    sources:
      - secret:
          name: {{ include "muster.secret" $ | quote }}
          items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
      - secret:
          name: {{ include "muster.secret" $ | quote }}
          items: [{key: ca.crl, path: ca.crl}]
          optional: true
      - configMap:
          name: {{ quote . }}
          items: [{key: {{ $.Values.tls.trustBundle.key | default "ca.crt" | quote }}, path: ca.crt}]
  {{- else }}
  secret:
    secretName: {{ include "muster.secret" . | quote }}
  {{- end }}
    defaultMode: 288 # 0440
{{- if .Values.policy.rules }}
- name: policy
  configMap:
    name: {{ include "muster.scheduler" . | quote }}
{{- end }}
{{- end }}

{{/* Takes the storage values. */}}
{{- define "muster.claim" -}}
- metadata:
    name: state
  spec:
    accessModes: [ReadWriteOnce]
    {{- with .className }}
    storageClassName: {{ quote . }}
    {{- end }}
    resources:
      requests:
        storage: {{ .size | quote }}
{{- end }}
