# Holds the store, the sweep's directory and MLflow's artifacts. A retried job gets a new Ray cluster,
# and resumes from here.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: shared
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 150Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: import-data
spec:
  backoffLimit: 6  # Each attempt resumes the download.
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      # Most ReadWriteMany drivers ignore fsGroup, and provision a volume that belongs to root.
      initContainers:
        - name: prepare-volume
          image: cvl-sweep
          command: [sh, -c, "chown 1000:1000 /shared || true"]  # NFS may refuse it: root_squash.
          resources:
            requests: {cpu: 100m, memory: 64Mi}
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts:
            - {name: shared, mountPath: /shared}
        - name: check-volume
          image: cvl-sweep
          command:
            - sh
            - -c
            - >-
              mkdir -p /shared/data /shared/sweeps && test -w /shared && test -w /shared/sweeps ||
              { echo "The volume shared is not writable by user 1000. Set that owner in its
              storage class, or on its server."; exit 1; }
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 100m, memory: 64Mi}
          securityContext: {allowPrivilegeEscalation: false}
          volumeMounts:
            - {name: shared, mountPath: /shared}
      containers:
        - name: import-data
          image: cvl-sweep
          workingDir: /shared
          command: [sh, -c, "test -e data/vqacp/dataset.json || cvl-sweep data fetch vqacp-v2 --yes"]
          terminationMessagePolicy: FallbackToLogsOnError  # The RayJob reports this message.
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {memory: 8Gi}
          securityContext: {allowPrivilegeEscalation: false}
          volumeMounts:
            - {name: shared, mountPath: /shared}
      volumes:
        - name: shared
          persistentVolumeClaim: {claimName: shared}
