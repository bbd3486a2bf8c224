# An OpenTelemetry Collector that takes runs' pushes and hands them to Prometheus's OTLP receiver:
#   otelcol-contrib --config collector.yml
#   OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:4318 python train.py
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: 127.0.0.1:4317
      http:
        endpoint: 127.0.0.1:4318

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 400
  batch: {}

exporters:
  otlp_http:
    endpoint: ${env:PROMETHEUS_URL:-http://127.0.0.1:9090}/api/v1/otlp

service:
  pipelines:
    metrics:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [otlp_http]
