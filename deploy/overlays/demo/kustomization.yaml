# The demo on synthetic data, for a one-node cluster such as kind.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
components:
  - ../../components/existing-store
  - ../../components/single-node
  - ../../components/job
patches:
  - target: {kind: RayJob}
    patch: |
      - op: replace
        path: /spec/entrypoint
        value: >-
          sh -c 'python /spec/wait_for_import.py &&
          exec cvl-sweep run vqacp --demo --out /shared/sweeps/demo'
images:
  - {name: cvl-sweep, newTag: cpu}
