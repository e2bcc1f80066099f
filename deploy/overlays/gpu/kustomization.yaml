apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
components:
  - ../../components/gpu
  - ../../components/job
images:
  - {name: cvl-sweep, newName: registry.example/cvl-sweep, newTag: cuda}  # Your own image.
