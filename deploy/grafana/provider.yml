apiVersion: 1
providers:
  - name: rl-exporter
    type: file
    options:
      path: /etc/grafana/dashboards
