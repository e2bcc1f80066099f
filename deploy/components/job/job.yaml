apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: sweep
  namespace: cvl-sweep
spec:
  entrypoint: >-
    sh -c 'python /spec/wait_for_import.py &&
    exec cvl-sweep run /spec/spec.yaml --out /shared/sweeps/vqacp'
  backoffLimit: 10  # A retry resumes the sweep.
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
