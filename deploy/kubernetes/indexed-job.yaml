# Trains the example on exactly four ranks. When a pod goes, the others wait for its replacement,
# which gets its rank and a copy of the model. See docs/kubernetes.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: train-indexed
spec:
  completionMode: Indexed
  # These two and MUSTER_WORKERS are the same number, and minAvailable below is one less.
  completions: 4
  parallelism: 4
  # Pre-emptions count toward this too. A podFailurePolicy could exempt them, but the Job would then
  # replace a pod only once its kubelet reports its end, which that of a dead machine never does.
  backoffLimit: 24
  template:
    metadata:
      labels: {app.kubernetes.io/name: train-indexed}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      # Service links would add MUSTER_* variables that are not settings.
      enableServiceLinks: false
      # Longer than a step, so that a pre-empted pod reaches the end of one.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: train
          image: muster-example:0.1.0
          # A program that leaves at a step boundary exits with 0. The Job would then count its index
          # as complete and never replace it, so this passes SIGTERM on, waits, and fails.
          command:
            - sh
            - -c
            - |
              trap 'kill -TERM $!; wait $!; exit 143' TERM
              "$@" &
              wait $!
            - train
          args: [muster-example-train, --save=/output/weights]
          env:
            - {name: MUSTER_SCHEDULER, value: "muster-scheduler:7470"}
            - {name: MUSTER_TLS_DIR, value: /etc/muster/tls}
            - {name: MUSTER_LISTEN, value: "7473"}
            - {name: MUSTER_JOB, value: train-indexed}
            - {name: MUSTER_WORKERS, value: "4"}
            - {name: MUSTER_ON_FAILURE, value: wait}
            # The rank comes from JOB_COMPLETION_INDEX. With an id of its own, a replacement that
            # comes early waits until the pod that is stopping has left.
            - name: MUSTER_NODE_ID
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            # Each Job is a run.
            - name: MUSTER_RUN_ID
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}
            # With these two, a pod that comes after its run has ended does not start it again.
            - {name: MUSTER_RESTARTED_RUN, value: $(MUSTER_RUN_ID)}
            - name: MUSTER_LAUNCHER_ID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
          ports:
            - {name: peer, containerPort: 7473}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /etc/muster/tls, readOnly: true}
            - {name: output, mountPath: /output}
      volumes:
        - name: tls
          secret: {secretName: muster-node, defaultMode: 288} # 0440
        # Rank 0 writes the weights here. To keep them, name a ReadWriteMany claim instead.
        - name: output
          emptyDir: {}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: train-indexed
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: train-indexed}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: train-indexed}
      ports:
        - port: 7473
---
# The model lives only in the pods' memory, so a drain must not take them all at once.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: train-indexed
spec:
  minAvailable: 3
  selector:
    matchLabels: {app.kubernetes.io/name: train-indexed}
