# Downloads nothing: `import-data` only prepares the volume. List it after `gpu`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Job, name: import-data}
    patch: |
      - op: replace
        path: /spec/template/spec/containers/0/command
        value: ["true"]
      - op: replace
        path: /spec/template/spec/containers/0/resources
        value: {requests: {cpu: 100m, memory: 64Mi}}
