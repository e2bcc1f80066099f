apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
images:
  - {name: cvl-sweep, newName: registry.example/cvl-sweep, newTag: cpu}  # Your own image.
