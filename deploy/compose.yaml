# Runs listen on the host's loopback, which a container can reach only on the host's network.
# So each server here is told to listen on loopback too.
name: rl-exporter

services:
  prometheus:
    image: prom/prometheus:v3.13.2
    network_mode: host
    restart: unless-stopped
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=90d
      - --web.listen-address=127.0.0.1:9090
      - --web.enable-otlp-receiver
    volumes:
      - ./prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - type: bind
        source: ${RL_EXPORTER_TARGETS_DIRECTORY:-${XDG_STATE_HOME:-${HOME}/.local/state}/rl-exporter/targets}
        target: /etc/prometheus/targets
        read_only: true
        bind:
          create_host_path: false # Docker would make it root's, and runs could not write there
      - prometheus:/prometheus

  alertmanager:
    image: prom/alertmanager:v0.33.1
    network_mode: host
    restart: unless-stopped
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.listen-address=127.0.0.1:9093
      - --cluster.listen-address= # or it would gossip on every interface
    volumes:
      - ./alertmanager/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager

  grafana:
    image: grafana/grafana:13.1.3
    network_mode: host
    restart: unless-stopped
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      # There is no account and no password: anyone on this host may look, and nobody may edit.
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fleet.json
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/rl-exporter.yml:ro
      - ./grafana/provider.yml:/etc/grafana/provisioning/dashboards/rl-exporter.yml:ro
      - ../grafana/dashboards:/etc/grafana/dashboards:ro

volumes:
  prometheus:
  alertmanager:
