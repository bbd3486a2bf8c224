apiVersion: builtin
kind: PatchTransformer
metadata:
  name: add-groups
patch: |
  apiVersion: monitoring.coreos.com/v1
  kind: PrometheusRule
  metadata:
    name: rl-exporter
---
apiVersion: builtin
kind: PatchTransformer
metadata:
  name: move-groups
target:
  kind: PrometheusRule
patch: |
  - {op: move, from: /groups, path: /spec/groups}
