{{- if .Values.servers.replicas }}
{{- $root := set (pick . "Values" "Release" "Chart") "Component" "server" }}
{{- $name := include "muster.server" . }}
{{- $servers := .Values.servers }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "muster.metadata" (list $root $name) | nindent 2 }}
spec:
  replicas: {{ $servers.replicas }}
  serviceName: {{ printf "%s-ops" $name | quote }}
  # A job forms only once its servers are there together.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "muster.selector" $root | nindent 6 }}
  template:
    metadata:
      {{- include "muster.podMetadata" $root | nindent 6 }}
    spec:
      {{- include "muster.podSpec" $root | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "muster.selector" $root | nindent 14 }}
      containers:
        - name: server
          {{- include "muster.container" $root | nindent 10 }}
          command: [musterd, server]
          args:
            - --listen=:7471
            - --state=/var/lib/muster/server
            - {{ printf "--memory-budget=%s" $servers.memoryBudget | quote }}
            {{- with $servers.recover }}
            - --recover={{ int64 . }}
            {{- end }}
            {{- if $servers.plan }}
            - --plan=/etc/muster/plan/plan.json
            {{- end }}
            {{- include "muster.args" $root | nindent 12 }}
          {{- if $servers.job }}
          {{- $settings := dict "MUSTER_JOB" $servers.job "MUSTER_LISTEN" 7473 }}
          {{- $_ := set $settings "MUSTER_SCHEDULER" (.Values.scheduler.address | default (printf "%s:7470" (include "muster.scheduler" .))) }}
          {{- if $servers.workers }}
          {{- $settings = merge $settings (dict "MUSTER_WORKERS" $servers.workers "MUSTER_SERVERS" $servers.replicas) }}
          {{- else }}
          # The job has room for the most servers that there can be, and goes on with those that
          # come. So a change of replicas restarts no pod, and needs no `muster scale`.
          {{- $settings = merge $settings (dict "MUSTER_SERVERS" 64 "MUSTER_SETTLE_TIME" "5s") }}
          {{- end }}
          env:
            - name: MUSTER_NODE_ID
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            {{- range $setting, $value := mergeOverwrite $settings ($servers.settings | default dict) }}
            - name: {{ quote $setting }}
              value: {{ kindIs "string" $value | ternary $value (int64 $value) | toString | replace "$" "$$" | quote }}
            {{- end }}
          {{- end }}
          ports:
            - {name: server, containerPort: 7471}
            - {name: ops, containerPort: 7480}
            {{- if $servers.job }}
            - {name: peer, containerPort: 7473}
            {{- end }}
          {{- with $servers.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          volumeMounts:
            {{- include "muster.mounts" $root | nindent 12 }}
            {{- if $servers.plan }}
            - {name: plan, mountPath: /etc/muster/plan, readOnly: true}
            - {name: model, mountPath: /etc/muster/model, readOnly: true}
            {{- end }}
      volumes:
        {{- include "muster.volumes" $root | nindent 8 }}
        {{- if $servers.plan }}
        - name: plan
          configMap:
            name: {{ quote $name }}
        - name: model
          {{- with $servers.model.configMap }}
          configMap:
            name: {{ quote . }}
          {{- else }}
          persistentVolumeClaim:
            claimName: {{ quote $servers.model.claim }}
            readOnly: true
          {{- end }}
        {{- end }}
  volumeClaimTemplates:
    {{- include "muster.claim" $servers.storage | nindent 4 }}
{{- end }}
