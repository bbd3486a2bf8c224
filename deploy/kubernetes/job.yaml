apiVersion: batch/v1
kind: Job
metadata:
  name: training
spec:
  backoffLimit: 6
  podReplacementPolicy: Failed # the next pod starts only when this one has saved and gone
  podFailurePolicy:
    rules:
      - action: Ignore # a preemption is not a failure
        onPodConditions:
          - type: DisruptionTarget
  template:
    metadata:
      labels:
        rl-exporter/scrape: "true"
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 120
      # Linux doesn't let SIGTERM end process 1. With this, the pod's own helper is that process.
      shareProcessNamespace: true
      containers:
        - name: training
          image: training
          command: [python, train.py]
          env:
            - {name: RL_EXPORTER_HOST, value: 0.0.0.0}
            - {name: RL_EXPORTER_PORT, value: "9464"}
            - {name: RL_EXPORTER_DIRECTORY, value: /runs}
            - {name: RL_EXPORTER_RESUME, value: "true"}
            - name: RL_EXPORTER_RUN_ID # the same in every pod of this Job, and in no other Job
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
            # The spool, on the volume, so that the next pod finishes what a killed one left.
            - {name: TMPDIR, value: /runs}
          ports:
            - {name: metrics, containerPort: 9464}
          resources:
            limits:
              memory: 16Gi
              nvidia.com/gpu: 1
          volumeMounts:
            - {name: runs, mountPath: /runs}
      volumes:
        - name: runs
          persistentVolumeClaim:
            claimName: runs
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 100Gi
