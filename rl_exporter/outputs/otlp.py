"""Pushes snapshots over OTLP.

Names go out as they are on /metrics and with no unit, so Prometheus's receiver changes nothing.
The SDK's periodic reader is not used: it restarts in forked children, and holds up the exit.
"""

import contextlib
import logging
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ..catalog import Distribution, Metric, Point
from ..extras import needs
from ..health import Health, Loop
from ..provenance import VERSION
from .otlp_settings import OtlpSettings, variable

with needs("otlp"):
    from opentelemetry.sdk.metrics import export as otlp
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.util.instrumentation import InstrumentationScope
    from opentelemetry.util.re import parse_env_headers

_CUMULATIVE = otlp.AggregationTemporality.CUMULATIVE
_SCOPE = InstrumentationScope("rl-exporter", VERSION)


class OtlpOutput:
    def __init__(self, settings: OtlpSettings, instance: str) -> None:
        self._seconds = settings.seconds
        self._started = time.time_ns()
        exporter = _exporter_class(settings.grpc)
        with _library_messages() as complaints:  # they quote the header that they complain of
            headers = parse_env_headers(variable("HEADERS"), liberal=True)
            if complaints or not "".join([*headers, *headers.values()]).isprintable():
                raise ValueError("OTEL_EXPORTER_OTLP_HEADERS must be name=value pairs, with commas")
            self._exporter = exporter(endpoint=settings.endpoint)
        chosen = os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "")
        named = os.environ.get("OTEL_SERVICE_NAME") or "service.name=" in chosen
        service = {} if named else {"service.name": "rl-exporter"}
        self._resource = Resource.create({**service, "service.instance.id": instance})

    def start(
        self, snapshot: Callable[[], list[Point]], labels: Mapping[str, str], health: Health
    ) -> Loop:
        def push() -> None:
            data = self._metrics_data(snapshot(), labels)
            with _library_messages() as messages:
                if self._exporter.export(data) is not otlp.MetricExportResult.SUCCESS:
                    raise ConnectionError(messages[0] if messages else "the collector refused")

        self._loop = Loop("OTLP", self._seconds, push, health, last=push)
        return self._loop

    def close(self, deadline: float) -> None:
        self._loop.join(deadline - time.monotonic())
        with _library_messages():
            self._exporter.shutdown()

    def _metrics_data(self, points: list[Point], labels: Mapping[str, str]) -> otlp.MetricsData:
        now = time.time_ns()
        by_metric: defaultdict[Metric, list[Any]] = defaultdict(list)
        for metric, value, label_values in points:
            fields: tuple[Any, ...] = (
                dict(zip(metric.labels, label_values, strict=True), **labels),
                self._started,
                now,
            )
            if isinstance(value, Distribution):
                fields += (sum(value.counts), value.total, value.counts, value.bounds, None, None)
                by_metric[metric].append(otlp.HistogramDataPoint(*fields))
            else:
                fields += (float(value),)
                by_metric[metric].append(otlp.NumberDataPoint(*fields))
        metrics = [otlp.Metric(m.name, m.help, "", _data(m, data)) for m, data in by_metric.items()]
        scopes = [otlp.ScopeMetrics(_SCOPE, metrics, "")]
        return otlp.MetricsData([otlp.ResourceMetrics(self._resource, scopes, "")])


def _data(metric: Metric, points: list[Any]) -> otlp.Gauge | otlp.Sum | otlp.Histogram:
    if metric.kind == "counter":
        return otlp.Sum(points, _CUMULATIVE, is_monotonic=True)
    return otlp.Gauge(points) if metric.kind == "gauge" else otlp.Histogram(points, _CUMULATIVE)


def _exporter_class(grpc: bool) -> Any:
    with needs("otlp"):
        if grpc:
            from opentelemetry.exporter.otlp.proto.grpc import metric_exporter as over_grpc

            return over_grpc.OTLPMetricExporter
        from opentelemetry.exporter.otlp.proto.http import metric_exporter as over_http

        return over_http.OTLPMetricExporter


_listening = threading.local()


@contextlib.contextmanager
def _library_messages() -> Iterator[list[str]]:
    """Collect what the library logs on this thread. It would log every retry of every push."""
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("opentelemetry."):
            logging.getLogger(name).addFilter(_divert)
    _listening.messages = messages = list[str]()
    try:
        yield messages
    finally:
        _listening.messages = None


def _divert(record: logging.LogRecord) -> bool:
    messages = getattr(_listening, "messages", None)
    if messages is not None and record.levelno >= logging.WARNING:
        messages.append(record.getMessage())
    return messages is None
