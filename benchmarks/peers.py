"""What a user would write in other libraries to publish the same things."""

import os
import tempfile
import types
from unittest import mock

import prometheus_client
from prometheus_client import values

from rl_exporter.settings import REWARD_BUCKETS

LENGTH_BUCKETS = [digit * 10**power for power in range(5) for digit in (1, 2, 5)] + [10**5]
FEW_BUCKETS = [-100, -10, -1, 0, 1, 10, 100, 1000]
NAMES = ("policy_loss", "value_loss", "entropy", "kl", "lr")


def prometheus(buckets=(REWARD_BUCKETS, LENGTH_BUCKETS), labels=()):
    own = {"registry": prometheus_client.CollectorRegistry()}
    metrics = types.SimpleNamespace(
        steps=prometheus_client.Counter("steps", "", **own),
        episodes=prometheus_client.Counter("episodes", "", labels, **own),
        reward=prometheus_client.Histogram("reward", "", labels, buckets=buckets[0], **own),
        length=prometheus_client.Histogram("length", "", labels, buckets=buckets[1], **own),
        last=prometheus_client.Gauge("last", "", labels, **own),
        value=prometheus_client.Gauge("value", "", ["name"], **own),
        phase=prometheus_client.Summary("phase", "", **own),
        **own,
    )
    for name in NAMES:
        metrics.value.labels(name)
    return metrics


def prometheus_multiprocess():
    folder = {"PROMETHEUS_MULTIPROC_DIR": tempfile.mkdtemp()}
    with (
        mock.patch.dict(os.environ, folder),
        mock.patch.object(values, "ValueClass", values.MultiProcessValue()),
    ):
        return prometheus()


def pytheus():
    import pytheus_backend_rs
    from pytheus import backends, metrics

    backends.load_backend(pytheus_backend_rs.SingleProcessAtomicBackend)
    own = {"registry": None}
    return types.SimpleNamespace(
        steps=metrics.Counter("steps", "", **own),
        episodes=metrics.Counter("episodes", "", **own),
        reward=metrics.Histogram("reward", "", buckets=list(REWARD_BUCKETS), **own),
        length=metrics.Histogram("length", "", buckets=LENGTH_BUCKETS, **own),
        last=metrics.Gauge("last", "", **own),
        value=metrics.Gauge("value", "", required_labels=["name"], **own),
        phase=metrics.Summary("phase", "", **own),
    )


def opentelemetry():
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader

    provider = MeterProvider([InMemoryMetricReader()], shutdown_on_exit=False)
    meter = provider.get_meter("benchmark")
    return types.SimpleNamespace(
        provider=provider,
        steps=meter.create_counter("steps"),
        episodes=meter.create_counter("episodes"),
        reward=meter.create_histogram("reward", explicit_bucket_boundaries_advisory=REWARD_BUCKETS),
        length=meter.create_histogram("length", explicit_bucket_boundaries_advisory=LENGTH_BUCKETS),
        last=meter.create_gauge("last"),
        value=meter.create_gauge("value"),
    )


def tensorboard():
    from torch.utils.tensorboard import SummaryWriter

    return SummaryWriter(tempfile.mkdtemp())


def sb3_csv():
    from stable_baselines3.common.logger import configure

    return configure(tempfile.mkdtemp(), ["csv"])
