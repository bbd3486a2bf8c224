"""Whether and how to push over OTLP: the standard variables that the exporters don't read."""

import os
from typing import NamedTuple

# The standard's 60 s would leave the dashboards' rates with one sample.
_DEFAULT_MILLISECONDS = "15000"


class OtlpSettings(NamedTuple):
    endpoint: str | None  # None leaves it to the exporter, which reads the variables
    grpc: bool
    seconds: float


def variable(name: str) -> str:
    """An exporter's setting: the one for metrics, or else the general one."""
    specific = os.environ.get(f"OTEL_EXPORTER_OTLP_METRICS_{name}", "").strip()
    return specific or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "").strip()


def resolve(endpoint: str | None) -> OtlpSettings | None:
    if endpoint is None:
        exporters = os.environ.get("OTEL_METRICS_EXPORTER", "").lower().replace(",", " ").split()
        asked = "otlp" in exporters if exporters else bool(variable("ENDPOINT"))
        if not asked or os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
            return None
    protocol = variable("PROTOCOL") or "http/protobuf"
    if protocol not in ("http/protobuf", "grpc"):
        raise ValueError(f"OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or grpc: {protocol!r}")
    interval = os.environ.get("OTEL_METRIC_EXPORT_INTERVAL", "").strip() or _DEFAULT_MILLISECONDS
    if not (interval.isdecimal() and int(interval)):
        raise ValueError(f"OTEL_METRIC_EXPORT_INTERVAL must be milliseconds above 0: {interval!r}")
    return OtlpSettings(endpoint, protocol == "grpc", int(interval) / 1000)
