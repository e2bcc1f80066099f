# Lets the head read the import job's status. KubeRay grants this account the autoscaler's rights.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sweep
  namespace: cvl-sweep
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: read-import-status
  namespace: cvl-sweep
rules:
  - {apiGroups: [batch], resources: [jobs], resourceNames: [import-data], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: read-import-status
  namespace: cvl-sweep
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: read-import-status}
subjects:
  - {kind: ServiceAccount, name: sweep, namespace: cvl-sweep}
