apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: forebay
spec:
  selector:
    matchExpressions: [{ key: forebay, operator: In, values: [sidecar, follow] }]
  podMetricsEndpoints:
    - port: forebay-admin
      interval: 15s
      relabelings:
        - { action: replace, targetLabel: job, replacement: forebay } # the alerts look for this
