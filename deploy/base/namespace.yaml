apiVersion: v1
kind: Namespace
metadata:
  name: cvl-sweep
  labels:
    pod-security.kubernetes.io/enforce: baseline
