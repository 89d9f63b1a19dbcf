{{- if .Values.scheduler.enabled }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "muster.metadata" (list . (include "muster.scheduler" .)) | nindent 2 }}
spec:
  # A second scheduler would know nothing of the first one's jobs.
  replicas: 1
  serviceName: {{ printf "%s-ops" (include "muster.scheduler" .) | quote }}
  # In order, an upgrade would never replace a pod that a bad value keeps from being ready.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "muster.selector" . | nindent 6 }}
  template:
    metadata:
      {{- include "muster.podMetadata" . | nindent 6 }}
    spec:
      {{- include "muster.podSpec" . | nindent 6 }}
      containers:
        - name: scheduler
          {{- include "muster.container" . | nindent 10 }}
          command: [musterd, scheduler]
          args:
            - --listen=:7470
            - --state=/var/lib/muster/state.db
            {{- include "muster.args" . | nindent 12 }}
            {{- if .Values.relay.enabled }}
            - --relay-listen=:7472
            {{- end }}
            {{- with .Values.relay.advertise }}
            - {{ printf "--relay-advertise=%s" . | quote }}
            {{- end }}
          ports:
            - {name: scheduler, containerPort: 7470}
            - {name: ops, containerPort: 7480}
            {{- if .Values.relay.enabled }}
            - {name: relay, containerPort: 7472}
            {{- end }}
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          volumeMounts:
            {{- include "muster.mounts" . | nindent 12 }}
      volumes:
        {{- include "muster.volumes" . | nindent 8 }}
  volumeClaimTemplates:
    {{- include "muster.claim" .Values.storage | nindent 4 }}
{{- end }}
