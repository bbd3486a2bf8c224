global:
  scrape_interval: 5s
  evaluation_interval: 10s

rule_files:
  - alerts.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  - job_name: rl-exporter
    file_sd_configs:
      - files: ["targets/*.json"]
        refresh_interval: 5s # a shared filesystem sends no change events
