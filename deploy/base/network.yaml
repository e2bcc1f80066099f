# Nothing enters from outside the namespace but KubeRay's operator, and only MLflow reaches its
# database. `kubectl port-forward` does not pass through these rules.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: within-the-namespace
spec:
  podSelector:
    matchExpressions:
      - {key: app, operator: NotIn, values: [postgres]}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports:
        - port: 8265
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: postgres
spec:
  podSelector:
    matchLabels: {app: postgres}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: mlflow}
      ports:
        - port: 5432
