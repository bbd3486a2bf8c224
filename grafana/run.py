"""The Run dashboard: is this agent learning, and what slows it?"""

from .layout import Dashboard, Mark, Panel, Variable
from .queries import STATES, TARGET_VARIABLES, TARGETS, Queries

q = Queries('run="$run", run_id="$run_id"')
GROUP = 'group="$group"'
ANY_GROUP = 'group=~".+"'
NO_EPISODE = "No episode has ended yet"
NO_GPU = "The run has no NVIDIA GPU"
NO_CHECKPOINT = "No checkpoint in this attempt"
CARD = "{{host}} GPU {{gpu}}"


def host(metric: str) -> str:
    return q.per_host(q.of(metric))


def card(metric: str) -> str:
    return q.per_host(q.of(metric), "gpu", "uuid")


def reward_band() -> dict[str, str]:
    return {"mean of recent episodes": q.recent("rl_episode_reward_mean", GROUP)} | {
        f"p{p}": q.recent("rl_episode_reward_percentile", GROUP, f'percentile="{p}"')
        for p in (5, 25, 75, 95)
    }


def band_style() -> dict[str, dict[str, object]]:
    edge = {"custom.lineWidth": 0, "color": {"mode": "fixed", "fixedColor": "blue"}}
    return {
        "p5": edge,
        "p25": edge,
        "p75": edge | {"custom.fillBelowTo": "p25", "custom.fillOpacity": 25},
        "p95": edge | {"custom.fillBelowTo": "p5", "custom.fillOpacity": 10},
    }


def stat(title: str, description: str, unit: str, query: str, **options: object) -> Panel:
    return Panel(title, description, unit, {title: query}, "stat", 4, **options)


steps_left = f"{q.per_run('max', q.of('rl_target_steps'))} - {q.step()}"
last_checkpoint = q.per_run("max", q.of("rl_checkpoint_last_timestamp_seconds"))

OVERVIEW = [
    stat(
        "State",
        "Vanished means that a host was last seen running, and is no longer heard from.",
        "none",
        q.state(),
        states=STATES,
    ),
    stat("Steps", "The global step, over all attempts and hosts.", "short", q.step()),
    stat("Step rate", "Environment steps a second.", "suffix: steps/s", q.step_rate()),
    stat(
        "Time left",
        "Until total_steps, at the current step rate.",
        "dtdurations",
        f"clamp_min({steps_left}, 0) / ({q.step_rate()} > 0)",
        when_empty="No total_steps, or no progress",
    ),
    stat("RAM headroom", "Memory left before the limit that kills the job.", "bytes", q.headroom()),
    stat(
        "Checkpoint age",
        "How much training a crash now would lose.",
        "dtdurations",
        f"time() - {last_checkpoint}",
        when_empty=NO_CHECKPOINT,
    ),
]

LEARNING = [
    Panel(
        "Reward over time",
        "The mean and percentile bands of the recent episodes of the chosen group, and the mean of "
        "all that ended in each interval. On several hosts, a band is the hosts' weighted mean.",
        "short",
        reward_band() | {"mean in the interval": q.mean_reward(GROUP)},
        width=12,
        when_empty=NO_EPISODE,
        overrides=band_style(),
    ),
    Panel(
        "Reward against environment steps",
        "The same figures against the global step. The line doubles back where a resume "
        "restored an earlier checkpoint.",
        "short",
        {"environment steps": q.step()} | reward_band(),
        "xy",
        12,
        NO_EPISODE,
    ),
    Panel(
        "Reward distribution",
        "Episodes in each reward bucket. Two bands mean that the policy sometimes fails.",
        "short",
        {
            "{{le}}": "sum by (le) (increase("
            + q.of("rl_episode_reward_bucket", GROUP)
            + "[$__rate_interval]))"
        },
        "heatmap",
        24,
        NO_EPISODE,
    ),
    Panel(
        "Reward by group",
        "The recent mean of each skill, task or evaluation.",
        "short",
        {"{{group}}": q.recent("rl_episode_reward_mean", ANY_GROUP)},
        when_empty=NO_EPISODE,
    ),
    Panel(
        "Episode length",
        "Mean steps of the recent episodes.",
        "short",
        {"{{group}}": q.recent("rl_episode_length_mean_steps", ANY_GROUP)},
        when_empty="No episode with a length has ended yet",
    ),
    Panel(
        "Episodes a second",
        "How fast episodes end, by group.",
        "short",
        {"{{group}}": q.per_run("sum", q.rate("rl_episodes_total"), "group")},
    ),
]

VALUES = [
    Panel(
        "$name",
        "A value passed to run.log(): the latest at each scrape, and its moving average.",
        "short",
        {
            "latest": q.per_run("avg", q.of("rl_value", 'name=~"$name"'), "name"),
            "smoothed": q.per_run("avg", q.of("rl_value_smoothed", 'name=~"$name"'), "name"),
        },
        width=24,
        when_empty="Nothing was passed to run.log()",
        repeat="name",
    )
]

SPEED = [
    Panel(
        "Steps and updates a second",
        "Summed over workers and hosts.",
        "short",
        {"steps": q.step_rate(), "updates": q.per_run("sum", q.rate("rl_updates_total"))},
    ),
    Panel(
        "Phase shares",
        "Each phase's share of all the time spent inside run.phase().",
        "percentunit",
        {
            "{{phase}}": q.per_run("sum", q.rate("rl_phase_seconds_total"), "phase")
            + f" / ignoring (phase) group_left () "
            f"({q.per_run('sum', q.rate('rl_phase_seconds_total'))} > 0)"
        },
        when_empty="The run doesn't use run.phase()",
    ),
    Panel(
        "GPU use",
        "Share of time in which a kernel ran. Low use beside a large collect share means that "
        "the environments are the bottleneck.",
        "percentunit",
        {
            CARD: q.per_host(q.gpu_use(), "gpu", "uuid"),
            f"{CARD} memory bus": card("rl_gpu_memory_bandwidth_ratio"),
        },
        when_empty=NO_GPU,
    ),
]

GPU = [
    Panel(
        "GPU fan",
        "Fan speed as a share of its maximum.",
        "percentunit",
        {CARD: card("rl_gpu_fan_speed_ratio")},
        width=6,
        when_empty="No GPU with a fan: data-centre cards have none",
    ),
    Panel(
        "GPU temperature",
        "Most cards slow down between 85 and 90 °C.",
        "celsius",
        {CARD: card("rl_gpu_temperature_celsius")},
        width=6,
        when_empty=NO_GPU,
    ),
    Panel(
        "GPU power",
        "Power drawn, against its limit. Sitting at the limit is normal at full load.",
        "watt",
        {CARD: card("rl_gpu_power_watts"), f"{CARD} limit": card("rl_gpu_power_limit_watts")},
        width=6,
        when_empty=NO_GPU,
    ),
    Panel(
        "GPU memory",
        "Memory in use by all processes, as nvidia-smi shows it.",
        "bytes",
        {
            CARD: card("rl_gpu_memory_used_bytes"),
            f"{CARD} total": card("rl_gpu_memory_total_bytes"),
        },
        width=6,
        when_empty=NO_GPU,
    ),
]

HOST = [
    Panel(
        "CPU",
        "Cores used by the run's processes, against the cores that they may use.",
        "short",
        {
            "{{host}}": q.per_host(q.rate("rl_process_tree_cpu_seconds_total")),
            "{{host}} limit": host("rl_cpu_limit_cores"),
        },
    ),
    Panel(
        "RAM",
        "Use of the cgroup, host or memory_limit with the least headroom, against its limit and "
        "the run's threshold. The run's own processes are shown too.",
        "bytes",
        {
            "{{host}} used": host("rl_memory_used_bytes"),
            "{{host}} limit": host("rl_memory_limit_bytes"),
            "{{host}} threshold": q.per_host(
                f"{q.of('rl_memory_limit_bytes')} * {q.of('rl_memory_threshold_ratio')}"
            ),
            "{{host}} processes": host("rl_process_tree_memory_bytes"),
        },
    ),
    Panel(
        "Swap",
        "A rising line means that training is about to slow down sharply.",
        "bytes",
        {"{{host}}": host("rl_swap_used_bytes"), "{{host}} total": host("rl_swap_total_bytes")},
    ),
    Panel(
        "Workers",
        "Live processes that record, besides the main one. A step down is a dead actor.",
        "short",
        {"{{host}}": host("rl_workers")},
    ),
    Panel(
        "Disk",
        "Free space on the run folder's disk, and the size of a checkpoint.",
        "bytes",
        {
            "{{host}} free": host("rl_disk_free_bytes"),
            "checkpoint": q.per_run("max", q.of("rl_checkpoint_size_bytes")),
        },
    ),
    Panel(
        "Checkpoint time",
        "From the start of a save until its file was safe on disk.",
        "s",
        {"duration": q.per_run("max", q.of("rl_checkpoint_duration_seconds"))},
        when_empty=NO_CHECKPOINT,
    ),
]

restarted = f"{q.of('rl_run_start_timestamp_seconds')} and {q.of('rl_run_attempt')} > 1"

DASHBOARD = Dashboard(
    uid="rl-run",
    title="RL run",
    description="One training run: whether it learns, and what slows it.",
    variables=[
        *TARGET_VARIABLES,
        Variable("run", f"label_values(rl_run_info{{{TARGETS}}}, run)"),
        Variable(
            "run_id",
            f'label_values(rl_run_info{{{TARGETS}, run="$run"}}, run_id)',
            newest_first=True,
        ),
        Variable(
            "group", f"label_values({q.of('rl_episode_reward_mean')}, group)", default="train"
        ),
        Variable("name", f"label_values({q.of('rl_value')}, name)", many=True),
    ],
    rows={
        "Overview": OVERVIEW,
        "Learning": LEARNING,
        "Speed": SPEED,
        "GPU": GPU,
        "Host": HOST,
        "Logged values": VALUES,
    },
    marks=[
        Mark("Checkpoints", "green", last_checkpoint),
        Mark("Restarts", "orange", q.per_run("min", restarted)),
    ],
)
