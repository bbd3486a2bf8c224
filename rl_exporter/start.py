"""`start_exporter()`."""

import multiprocessing
import os
from collections.abc import Callable, Mapping, Sequence
from weakref import WeakValueDictionary

from .run import Run
from .settings import Settings, resolve

_open_runs: WeakValueDictionary[object, Run] = WeakValueDictionary()


def start_exporter(
    name: str | None = None,
    *,
    port: int | None = None,
    host: str | None = None,
    directory: str | os.PathLike[str] | None = None,
    labels: Mapping[str, str | float] | None = None,
    config: object = None,
    total_steps: int | None = None,
    resume: bool | None = None,
    run_id: str | None = None,
    ram_threshold: float | None = None,
    ram_stop: float | None = None,
    memory_limit: float | None = None,
    on_low_memory: Callable[[], object] | None = None,
    window: int | None = None,
    reward_buckets: Sequence[float] | None = None,
    print_every: float | None = None,
    otlp_endpoint: str | None = None,
    tensorboard: bool | None = None,
    targets_directory: str | os.PathLike[str] | None = None,
    token: str | None = None,
    tls_certificate: str | os.PathLike[str] | None = None,
    tls_key: str | os.PathLike[str] | None = None,
) -> Run:
    """Start serving /metrics and writing a run folder, and return the handle to record with.

    An option that is left out comes from `RL_EXPORTER_<OPTION>`, or else has its default.

    Args:
        name: The experiment's name. Default: the script's.
        port: Default: the first free one from 9464. 0 takes any.
        host: The address to listen on. Default: 127.0.0.1.
        directory: The root of the run folders. Default: runs.
        labels: Constant labels for every series, such as `{"seed": 1}`.
        config: Hyperparameters: a mapping, a dataclass or an `argparse.Namespace`.
        total_steps: The global step at which training ends, for progress and time left.
        resume: Continue the newest run with this name and labels, if there is one.
        run_id: Default: the time and a random suffix.
        ram_threshold: Share of the memory limit at which to warn and checkpoint. Default: 0.9.
        ram_stop: Share at which `save_if_due()` saves, then raises `MemoryLimitError`.
        memory_limit: A budget in bytes for this process tree, below the cgroup's or the host's.
        on_low_memory: Called with no arguments, on another thread, at each crossing.
        window: Episodes in the recent mean and percentiles. Default: 100.
        reward_buckets: Upper bounds of the reward histogram. Default: signed, 0.1 to 100,000.
        print_every: Seconds between summary lines; 0 for none. Default: 30 on a terminal.
        otlp_endpoint: The full URL to push metrics to. Default: from the OTEL_* variables.
        tensorboard: Also write TensorBoard events.
        targets_directory: The file_sd folder in which the run announces itself to Prometheus.
        token: A bearer token that scrapers must send.
        tls_certificate: A PEM certificate, to serve HTTPS. Needs `tls_key`.
        tls_key: That certificate's private key.
    """
    settings = resolve(**locals())
    # Running a notebook's cell again replaces its run.
    key = (os.getpid(), settings.name, frozenset(settings.labels.items()))
    if earlier := _open_runs.get(key):
        earlier.__exit__(None, None, None)  # an exception under way may be another run's
    _open_runs[key] = run = _join_torchrun(settings) or start_run(settings)
    return run


def start_run(settings: Settings, pid: int | None = None) -> Run:
    from .exporter import Exporter  # not at the top: workers only record, and start faster

    exporter = Exporter(settings, pid=pid)
    return Run(exporter.address, exporter)


def _join_torchrun(settings: Settings) -> Run | None:
    if "TORCHELASTIC_RUN_ID" not in os.environ or multiprocessing.parent_process():
        return None
    # A process that a rank starts has the rank's variables too, but is no rank.
    if os.environ.setdefault("_RL_EXPORTER_RANK_PID", str(os.getpid())) != str(os.getpid()):
        return None
    from .cluster.torchrun import join

    return join(settings)
