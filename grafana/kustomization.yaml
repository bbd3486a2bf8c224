# The dashboards as ConfigMaps, with the label that Grafana's sidecar looks for.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
generatorOptions:
  disableNameSuffixHash: true
  labels:
    grafana_dashboard: "1"
configMapGenerator:
  - name: rl-exporter-run-dashboard
    files: [rl-run.json=dashboards/run.json]
  - name: rl-exporter-fleet-dashboard
    files: [rl-fleet.json=dashboards/fleet.json]
