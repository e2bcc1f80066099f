# Fits one node with 4 CPUs and 8 GiB. It needs no ReadWriteMany class and no PostgreSQL image.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: PersistentVolumeClaim, name: shared}
    patch: |
      - op: replace
        path: /spec
        value: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 5Gi}}}
  - target: {name: postgres}
    patch: |
      $patch: delete
      kind: any
      metadata: {name: postgres}
  - target: {kind: Deployment, name: mlflow}
    patch: |
      - op: replace
        path: /spec/template/spec/containers/0/env
        value:
          - {name: MLFLOW_BACKEND_STORE_URI, value: "sqlite:////shared/mlflow.db"}
          - {name: MLFLOW_SERVER_ENABLE_JOB_EXECUTION, value: "false"}
      - op: replace
        path: /spec/template/spec/containers/0/resources/requests
        value: {cpu: 100m, memory: 768Mi}
  - target: {kind: RayCluster}
    patch: |
      - op: replace
        path: /spec/headGroupSpec/template/spec/containers/0/resources
        value: {requests: {cpu: 500m, memory: 2Gi}, limits: {cpu: "2", memory: 4Gi}}
      - op: replace
        path: /spec/workerGroupSpecs/0/maxReplicas
        value: 1
      - op: replace
        path: /spec/workerGroupSpecs/0/template/spec/containers/0/resources
        value: {requests: {cpu: "1", memory: 2Gi}, limits: {cpu: "2", memory: 4Gi}}
