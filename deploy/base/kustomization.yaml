apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: cvl-sweep
resources:
  - namespace.yaml
  - network.yaml
  - postgres.yaml
  - mlflow.yaml
  - data.yaml
  - cluster.yaml
configMapGenerator:
  - name: spec
    files: [spec.yaml]
generatorOptions:
  disableNameSuffixHash: true  # Kustomize would not follow the new name into Ray's resources.
