apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: cvl-sweep
spec:
  rayVersion: 2.61.0
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 120}
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}  # It runs the driver, and no trials.
    template:
      spec:
        restartPolicy: Never
        securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
        containers:
          - name: ray-head
            image: cvl-sweep
            env:
              - {name: MLFLOW_TRACKING_URI, value: "http://mlflow:5000"}
            resources:
              requests: {cpu: "2", memory: 8Gi}
              limits: {cpu: "2", memory: 8Gi}
            securityContext: {allowPrivilegeEscalation: false}
            volumeMounts:
              - {name: shared, mountPath: /shared}
              - {name: spec, mountPath: /spec}
              - {name: shared-memory, mountPath: /dev/shm}
        volumes:
          - name: shared
            persistentVolumeClaim: {claimName: shared}
          - name: spec
            configMap: {name: spec}
          - name: shared-memory
            emptyDir: {medium: Memory, sizeLimit: 3Gi}
  workerGroupSpecs:
    - groupName: trials
      replicas: 1
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {object-store-memory: "1000000000"}  # Features never pass through it.
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
          containers:
            - name: ray-worker
              image: cvl-sweep
              resources:
                # One copy of VQA-CP's features (18 GB), and eight trials.
                requests: {cpu: "8", memory: 40Gi, ephemeral-storage: 45Gi}
                limits: {cpu: "8", memory: 40Gi}
              securityContext: {allowPrivilegeEscalation: false}
              volumeMounts:
                - {name: shared, mountPath: /shared}
                - {name: cache, mountPath: /cache}
                - {name: shared-memory, mountPath: /dev/shm}
          volumes:
            - name: shared
              persistentVolumeClaim: {claimName: shared}
            - name: cache
              emptyDir: {sizeLimit: 45Gi}
            - name: shared-memory
              emptyDir: {medium: Memory, sizeLimit: 2Gi}
