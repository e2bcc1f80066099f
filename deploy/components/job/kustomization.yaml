# Runs the sweep once, on a cluster that lasts only as long. List it after any change to the cluster.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [job.yaml, access.yaml]
configMapGenerator:
  - name: spec
    behavior: merge
    files: [wait_for_import.py]
    options: {disableNameSuffixHash: true}
patches:
  - target: {kind: RayCluster}
    patch: |
      - op: add
        path: /metadata/annotations
        value: {config.kubernetes.io/local-config: "true"}  # It serves as the job's template only.
      - op: add
        path: /spec/headGroupSpec/template/spec/serviceAccountName
        value: sweep
replacements:
  - source: {kind: RayCluster, fieldPath: spec}
    targets:
      - select: {kind: RayJob}
        fieldPaths: [spec.rayClusterSpec]
        options: {create: true}
