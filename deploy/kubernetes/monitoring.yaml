apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: rl-exporter
spec:
  selector:
    matchLabels:
      rl-exporter/scrape: "true"
  podMetricsEndpoints:
    - port: metrics
      interval: 15s
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: rl-exporter
spec:
  groups: [] # filled from ../prometheus/alerts.yml
