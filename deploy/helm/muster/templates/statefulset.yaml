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
      labels:
        {{- include "muster.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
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
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: scheduler
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy | quote }}
          command: [musterd, scheduler]
          args:
            - --listen=:7470
            - --ops-listen=:7480
            - --tls-dir=/etc/muster/tls
            - --state=/var/lib/muster/state.db
            - {{ printf "--log-level=%s" .Values.log.level | quote }}
            - {{ printf "--log-format=%s" .Values.log.format | quote }}
            {{- if .Values.policy.rules }}
            - --policy=/etc/muster/policy/policy.json
            {{- end }}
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
          # The ops port opens once the state is restored. After that, only a long silence counts:
          # thousands of nodes that connect at once keep the scheduler busy.
          startupProbe:
            httpGet: {path: /livez, port: ops}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: ops}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 6
          livenessProbe:
            httpGet: {path: /livez, port: ops}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          # Whole directories, never a subPath: those are updated in place, and then reloaded.
          volumeMounts:
            - {name: state, mountPath: /var/lib/muster}
            - {name: tls, mountPath: /etc/muster/tls, readOnly: true}
            {{- if .Values.policy.rules }}
            - {name: policy, mountPath: /etc/muster/policy, readOnly: true}
            {{- end }}
      volumes:
        - name: tls
          secret:
            secretName: {{ include "muster.schedulerSecret" . | quote }}
            defaultMode: 288 # 0440
        {{- if .Values.policy.rules }}
        - name: policy
          configMap:
            name: {{ include "muster.scheduler" . | quote }}
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.storage.size | quote }}
