"""Every metric, declared once. Prometheus, OTLP, the docs and the dashboard tests read this."""

from typing import Literal, NamedTuple

Kind = Literal["counter", "gauge", "histogram"]


class Metric(NamedTuple):
    name: str
    kind: Kind
    help: str
    labels: tuple[str, ...]


class Distribution(NamedTuple):
    """`counts` is per bucket, not cumulative, and has one more entry than `bounds`."""

    bounds: tuple[float, ...]
    counts: list[int]
    total: float


class Point(NamedTuple):
    """One series at one moment. A snapshot of a run is a list of these."""

    metric: Metric
    value: float | Distribution
    labels: tuple[str, ...] = ()


METRICS: list[Metric] = []


def _declare(kind: Kind, name: str, help: str, *labels: str) -> Metric:
    METRICS.append(Metric(f"rl_{name}", kind, help, labels))
    return METRICS[-1]


def _counter(name: str, help: str, *labels: str) -> Metric:
    return _declare("counter", f"{name}_total", help, *labels)


def _gauge(name: str, help: str, *labels: str) -> Metric:
    return _declare("gauge", name, help, *labels)


def _histogram(name: str, help: str, *labels: str) -> Metric:
    return _declare("histogram", name, help, *labels)


STEPS = _counter("steps", "Environment steps in this attempt.")
UPDATES = _counter("updates", "Gradient updates in this attempt.")
GLOBAL_STEP = _gauge("global_step", "Steps over all attempts. Sum it over a run's hosts.")
TARGET_STEPS = _gauge("target_steps", "The global step at which training is due to end.")
STEP_RATE = _gauge("steps_per_second", "Environment steps a second over the last 10 s.")
UPDATE_RATE = _gauge("updates_per_second", "Gradient updates a second over the last 10 s.")
SAMPLED_STEP_RATE = _histogram("sampled_steps_per_second", "Step rate, observed once a second.")
LAST_PROGRESS = _gauge(
    "last_progress_timestamp_seconds", "When a step, update, episode or value last arrived."
)

EPISODES = _counter("episodes", "Episodes that ended in this attempt.", "group")
REWARD = _histogram("episode_reward", "Finite episode rewards.", "group")
LENGTH = _histogram("episode_length_steps", "Episode lengths.", "group")
REWARD_LAST = _gauge("episode_reward_last", "The latest finite episode reward.", "group")
REWARD_MEAN = _gauge("episode_reward_mean", "Mean reward of the recent episodes.", "group")
REWARD_BEST = _gauge("episode_reward_best", "The highest episode reward.", "group")
REWARD_PERCENTILE = _gauge(
    "episode_reward_percentile",
    "Percentiles 5, 25, 50, 75 and 95 of the recent episodes' rewards.",
    "group",
    "percentile",
)
LENGTH_MEAN = _gauge("episode_length_mean_steps", "Mean length of the recent episodes.", "group")
DURATION_MEAN = _gauge(
    "episode_duration_mean_seconds", "Mean duration of the recent episodes.", "group"
)
REWARD_POSITIVE = _counter("reward_positive", "Sum of the episode rewards above 0.", "group")
REWARD_NEGATIVE = _counter(
    "reward_negative", "Sum of the episode rewards below 0, without the sign.", "group"
)

VALUE = _gauge("value", "The latest logged value.", "name")
VALUE_SMOOTHED = _gauge("value_smoothed", "Moving average (0.99) of the finite values.", "name")
NONFINITE = _counter(
    "nonfinite", "NaN and infinite values. Episode rewards count under the name reward.", "name"
)
CONFIG = _gauge("config", "The numbers in the run's config.", "name")

PHASE_SECONDS = _counter("phase_seconds", "Time in a phase, summed over threads.", "phase")
PHASE_ACTIVE = _gauge("phase_active", "Threads that are in a phase now.", "phase")

MEMORY_USED = _gauge("memory_used_bytes", "Memory in use in the scope with the least headroom.")
MEMORY_LIMIT = _gauge("memory_limit_bytes", "That scope's limit: a cgroup, host or memory_limit.")
MEMORY_THRESHOLD = _gauge("memory_threshold_ratio", "Share of the limit at which the run warns.")
HOST_MEMORY_USED = _gauge("host_memory_used_bytes", "Host memory that can't be reclaimed.")
HOST_MEMORY_TOTAL = _gauge("host_memory_total_bytes", "Host memory.")
SWAP_USED = _gauge("swap_used_bytes", "Swap in use by the run's cgroup, or else by the host.")
SWAP_TOTAL = _gauge("swap_total_bytes", "Swap that the run's cgroup, or else the host, may use.")
TREE_MEMORY = _gauge("process_tree_memory_bytes", "Proportional set size of the run's processes.")

CPU_UTILIZATION = _gauge("cpu_utilization_ratio", "Share of the host's CPU time in use.")
CPU_LIMIT = _gauge("cpu_limit_cores", "Cores that the run may use, by quota and affinity.")
TREE_CPU = _counter("process_tree_cpu_seconds", "CPU time of the run's processes.")
WORKERS = _gauge("workers", "Live processes that have recorded, besides the exporting one.")
DISK_FREE = _gauge("disk_free_bytes", "Free space on the run folder's disk.")

_CARD = ("gpu", "uuid")
GPU_FAN = _gauge("gpu_fan_speed_ratio", "Fan speed as a share of its maximum.", *_CARD)
GPU_TEMPERATURE = _gauge("gpu_temperature_celsius", "Temperature of the GPU die.", *_CARD)
GPU_POWER = _gauge("gpu_power_watts", "Power drawn by the card.", *_CARD)
GPU_POWER_LIMIT = _gauge("gpu_power_limit_watts", "The enforced power limit.", *_CARD)
GPU_ENERGY = _counter("gpu_energy_joules", "Energy used by the card in this attempt.", *_CARD)
GPU_MEMORY_USED = _gauge("gpu_memory_used_bytes", "GPU memory in use, as in nvidia-smi.", *_CARD)
GPU_MEMORY_TOTAL = _gauge("gpu_memory_total_bytes", "GPU memory.", *_CARD)
GPU_UTILIZATION = _gauge("gpu_utilization_ratio", "Share of time in which a kernel ran.", *_CARD)
GPU_SAMPLED_UTILIZATION = _histogram(
    "gpu_sampled_utilization_ratio", "GPU utilisation, observed once a second.", *_CARD
)
GPU_BANDWIDTH = _gauge(
    "gpu_memory_bandwidth_ratio", "Share of time in which the memory bus was busy.", *_CARD
)
GPU_THROTTLED = _gauge("gpu_throttled", "1 while a reason holds the clocks down.", *_CARD, "reason")
GPU_INFO = _gauge("gpu_info", "Always 1; the labels describe the card.", *_CARD, "model", "driver")
TORCH_ALLOCATED = _gauge(
    "torch_memory_allocated_bytes", "GPU memory in the exporting process's tensors.", *_CARD
)
TORCH_RESERVED = _gauge(
    "torch_memory_reserved_bytes", "GPU memory held by that process's torch allocator.", *_CARD
)

CHECKPOINT_TIME = _gauge(
    "checkpoint_last_timestamp_seconds", "When the latest checkpoint was safe on disk."
)
CHECKPOINT_DURATION = _gauge("checkpoint_duration_seconds", "How long that checkpoint took.")
CHECKPOINT_SIZE = _gauge("checkpoint_size_bytes", "Size of that checkpoint.")
CHECKPOINT_FAILURES = _counter("checkpoint_failures", "Checkpoints that could not be saved.")
CHECKPOINT_INTERVAL = _gauge("checkpoint_interval_seconds", "The schedule's every_seconds.")

RUN_INFO = _gauge(
    "run_info",
    "Always 1; the labels describe the run.",
    "host",
    "git_revision",
    "device",
    "python_version",
    "exporter_version",
)
RUN_STATE = _gauge("run_state", "1 for the state: running, finished or failed.", "state")
RUN_ATTEMPT = _gauge("run_attempt", "1 at first, and one more at each resume.")
RUN_START = _gauge("run_start_timestamp_seconds", "When this attempt started.")
ERRORS = _counter("exporter_errors", "Faults of a sensor, disk or output.", "source")
DROPPED = _counter("exporter_dropped", "Records left out for being past a limit.", "reason")
EXPORTER_CPU = _counter("exporter_cpu_seconds", "CPU time of the exporter's own threads.")

# Prometheus adds job and instance, and gives le and quantile a meaning.
RESERVED_LABELS = frozenset(
    {"run", "run_id", "job", "instance", "le", "quantile"}
    | {label for metric in METRICS for label in metric.labels}
)
