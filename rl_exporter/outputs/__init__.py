"""Where a snapshot goes: /metrics, OTLP, TensorBoard and the console."""
