# Trains the example on however many pods there are, from 2 to 8. When a pod goes, the others go on
# at once, and they take in a new one at the end of a step. See docs/kubernetes.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: train-elastic
spec:
  replicas: 4
  # A new template is a new run, which cannot start until the old pods have gone.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: train-elastic}
  template:
    metadata:
      labels: {app.kubernetes.io/name: train-elastic}
    spec:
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
          # A Deployment restarts whatever exits, so this idles once the program has succeeded. It
          # passes SIGTERM on, and waits. The file keeps a container that restarts, as after a reboot,
          # from training again and writing over the result.
          command:
            - sh
            - -c
            - |
              trap 'kill -TERM $!; wait $!; exit $?' TERM
              if [ ! -e /progress/finished ]; then
                "$@" &
                wait $! || exit
                : >/progress/finished
              fi
              sleep infinity &
              wait $!
            - train
          args: [muster-example-train, --save=/output/weights]
          env:
            - {name: MUSTER_SCHEDULER, value: "muster-scheduler:7470"}
            - {name: MUSTER_TLS_DIR, value: /etc/muster/tls}
            - {name: MUSTER_LISTEN, value: "7473"}
            - {name: MUSTER_JOB, value: train-elastic}
            - {name: MUSTER_WORKERS, value: "8"}
            - {name: MUSTER_MIN_WORKERS, value: "2"}
            - {name: MUSTER_SETTLE_TIME, value: 5s}
            - {name: MUSTER_ON_FAILURE, value: shrink}
            - name: MUSTER_NODE_ID
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            # Each template is a run, so `kubectl rollout restart` trains again.
            - name: MUSTER_RUN_ID
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['pod-template-hash']"}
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
            - {name: progress, mountPath: /progress}
      volumes:
        - name: tls
          secret: {secretName: muster-node, defaultMode: 288} # 0440
        # Rank 0 writes the weights here. To keep them, name a ReadWriteMany claim instead.
        - name: output
          emptyDir: {}
        - name: progress
          emptyDir: {}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: train-elastic
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: train-elastic}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: train-elastic}
      ports:
        - port: 7473
---
# The model lives only in the pods' memory, so a drain must not take them all at once.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: train-elastic
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: train-elastic}
