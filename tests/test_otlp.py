import concurrent.futures
import http.server
import itertools
import math
import socket
import sys
import threading
import time

import pytest
from helpers import Scrape, column, eventually, only_folder, warnings

service = pytest.importorskip("opentelemetry.proto.collector.metrics.v1.metrics_service_pb2")

CHANGING = ("cpu", "memory", "per_second", "disk", "swap", "workers")


@pytest.fixture(params=["http/protobuf", "grpc"])
def collector(request, monkeypatch):
    """Its `pushes` are (request, headers)."""
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", request.param)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield from over_grpc() if request.param == "grpc" else over_http()


def over_http():
    class Receiver(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/metrics"
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.pushes.append(
                (service.ExportMetricsServiceRequest.FromString(body), self.headers)
            )
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.pushes, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def over_grpc():
    import grpc
    from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2_grpc as stubs

    class Receiver(stubs.MetricsServiceServicer):
        def Export(self, request, context):
            self.pushes.append((request, dict(context.invocation_metadata())))
            return service.ExportMetricsServiceResponse()

    server, receiver = grpc.server(concurrent.futures.ThreadPoolExecutor(1)), Receiver()
    stubs.add_MetricsServiceServicer_to_server(receiver, server)
    receiver.pushes, receiver.url = (
        [],
        f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}",
    )
    server.start()
    yield receiver
    server.stop(None).wait()


def as_series(request):
    """What Prometheus's receiver makes of a push: {(name, labels): value}."""
    series = {}
    for metric in request.resource_metrics[0].scope_metrics[0].metrics:
        kind = metric.WhichOneof("data")
        assert metric.unit == ""  # or the receiver would add to the name
        assert metric.name.endswith("_total") == (kind == "sum" and metric.sum.is_monotonic)
        assert kind == "gauge" or getattr(metric, kind).aggregation_temporality == 2  # cumulative
        for point in getattr(metric, kind).data_points:
            labels = frozenset((a.key, a.value.string_value) for a in point.attributes)
            if kind != "histogram":
                series[metric.name, labels] = point.as_double
                continue
            series[f"{metric.name}_sum", labels] = point.sum
            series[f"{metric.name}_count", labels] = point.count
            counts = itertools.accumulate(point.bucket_counts)
            for bound, count in zip([*point.explicit_bounds, math.inf], counts, strict=True):
                series[f"{metric.name}_bucket", labels | {("le", bound)}] = count
    return series


def values(push, name):
    return {
        dict(labels).get("state"): v for (n, labels), v in as_series(push[0]).items() if n == name
    }


def test_a_push_is_the_scrape_series_by_series(collector, start, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer secret")
    monkeypatch.setenv("OTEL_METRIC_EXPORT_INTERVAL", "200")
    run = start(labels={"seed": 1}, config={"lr": 0.1, "key": "hunter2"})
    with run.phase("collect"):
        run.step(30)
        run.episodes([-200, -100, 30, math.nan], [10, 10, 10, 0])
        run.log({"train/loss": -1})
    scraped = {
        (s.name, frozenset((k, float(v) if k == "le" else v) for k, v in s.labels.items())): s.value
        for s in Scrape(run).samples
        if s.name.startswith("rl_") and not any(word in s.name for word in CHANGING)
    }
    count = len(collector.pushes)
    eventually(lambda: len(collector.pushes) > count + 1)
    request, headers = collector.pushes[-1]
    pushed = as_series(request)
    assert {key: pushed.get(key) for key in scraped} == scraped
    extra = {name for name, _ in pushed.keys() - scraped if not any(w in name for w in CHANGING)}
    assert extra == {"rl_episode_reward_sum", "rl_episode_reward_count"}
    assert headers["authorization"] == "Bearer secret"
    assert "hunter2" not in str(request)
    assert "pytest" not in str(request)
    run.step()
    run.close()
    assert values(collector.pushes[-1], "rl_steps_total") == {None: 31}
    assert values(collector.pushes[-1], "rl_run_state")["finished"] == 1


def test_a_forked_child_never_pushes(collector, script):
    source = """
        run = start_exporter()
        time.sleep(1)
        if os.fork() == 0:
            run.step(5)
            sys.exit()
        os.wait()
    """
    script(source, OTEL_EXPORTER_OTLP_ENDPOINT=collector.url).finish()
    assert [values(push, "rl_steps_total")[None] for push in collector.pushes] == [0, 5]


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
@pytest.mark.parametrize("listening", [True, False], ids=["mute", "down"])
def test_a_bad_collector_does_not_hold_up_the_exit(script, protocol, listening):
    source = """
        run = start_exporter(otlp_endpoint=sys.argv[1])
        run.episodes([1, 2])
        time.sleep(1.5)
        say("leaving")
        sys.exit(7)
    """
    with socket.socket() as collector:
        collector.bind(("127.0.0.1", 0))
        if listening:
            collector.listen()
        url = f"http://127.0.0.1:{collector.getsockname()[1]}/v1/metrics"
        settings = {"OTEL_EXPORTER_OTLP_HEADERS": "key=secret", "no_proxy": "127.0.0.1"}
        process = script(source, url, OTEL_EXPORTER_OTLP_PROTOCOL=protocol, **settings)
        process.line()
        left = time.monotonic()
        process.finish(7)
    assert time.monotonic() - left < 6  # 2 s of waiting, and a loaded machine; the library's is 10
    assert process.err.count("\n") <= 1
    assert "secret" not in process.err
    assert column(only_folder(), "reward") == [1, 2]


@pytest.mark.parametrize("setting", ["OTEL_SDK_DISABLED=true", "OTEL_METRICS_EXPORTER=none"])
def test_it_can_be_turned_off(collector, start, monkeypatch, setting):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv(*setting.split("="))
    start().close()
    assert not collector.pushes


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("OTEL_EXPORTER_OTLP_HEADERS", "Bearer secret"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "key=secret%0Amore"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "soon"),
    ],
)
def test_a_wrong_variable_is_named_and_no_header_is_shown(
    start, monkeypatch, caplog, variable, value
):
    monkeypatch.setenv(variable, value)
    with pytest.raises(ValueError, match=variable) as raised:
        start(otlp_endpoint="http://127.0.0.1:9/v1/metrics")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:9")
    start().close()  # a cluster's settings for every job don't stop this one
    assert variable in warnings(caplog)[-1]
    assert "secret" not in str(raised.value) + caplog.text


def test_without_the_extra(start, monkeypatch, caplog):
    monkeypatch.delitem(sys.modules, "rl_exporter.outputs.otlp", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.metrics", None)
    with pytest.raises(ModuleNotFoundError, match="'otlp' extra"):
        start(otlp_endpoint="http://127.0.0.1:9/v1/metrics")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:9")
    start()
    assert "'otlp' extra" in warnings(caplog)[0]
