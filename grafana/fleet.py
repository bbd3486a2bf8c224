"""The Fleet dashboard: every run, and the hosts that they share."""

from .layout import Dashboard, Panel, Variable, state_mappings
from .queries import RUN, STATES, TARGET_VARIABLES, TARGETS, Queries

q = Queries('run=~"$run"', by=f"{RUN}, seed")
GROUP = 'group="$group"'
LEGEND = "{{run}} {{run_id}} {{seed}}"
LINK = {
    "title": "Open this run",
    "url": "/d/rl-run?var-run=${__data.fields.run:percentencode}"
    "&var-run_id=${__data.fields.run_id:percentencode}"
    "&${datasource:queryparam}&${__url_time_range}",
}

reward = q.recent("rl_episode_reward_mean", GROUP)
last_reward = q.per_run("avg", q.last_seen("rl_episode_reward_mean", GROUP))
gpu_use = q.per_host(q.gpu_use(), "gpu", "uuid")

RUNS = [
    Panel(
        "Runs",
        "Every run seen in the time range. Its name opens it.",
        "short",
        {
            "state": q.state(),
            "steps": q.per_run("sum", q.last_seen("rl_global_step")),
            "reward": f"{q.per_run('max', reward)} or {last_reward}",
            "steps/s": q.step_rate(),
            "RAM headroom": q.headroom(),
        },
        "table",
        24,
        when_empty="-",
        overrides={
            "run": {"links": [LINK]},
            "run_id": {"links": [LINK], "unit": "string"},
            "state": {
                "mappings": state_mappings(STATES),
                "custom.cellOptions": {"type": "color-text"},
            },
            "RAM headroom": {"unit": "bytes"},
        },
    ),
    Panel(
        "Reward of each run",
        "The recent mean of the chosen group. A label called seed shows in the legend.",
        "short",
        {LEGEND: reward},
        when_empty="No episode has ended yet",
    ),
    Panel(
        "Reward over seeds",
        "The mean, lowest and highest of the runs that share a name.",
        "short",
        {f"{{{{run}}}} {how}": f"{how} by (run) ({reward})" for how in ("avg", "min", "max")},
        when_empty="No episode has ended yet",
    ),
    Panel("Step rate", "Environment steps a second.", "short", {LEGEND: q.step_rate()}),
]

HARDWARE = [
    Panel(
        "Least memory headroom",
        "The ten runs that are nearest to being killed for memory.",
        "bytes",
        {LEGEND: f"bottomk(10, {q.headroom()})"},
    ),
    Panel(
        "Host memory",
        "Share in use. A host shows once, however many runs it has.",
        "percentunit",
        {
            "{{host}}": q.per_host(
                f"{q.of('rl_host_memory_used_bytes')} / {q.of('rl_host_memory_total_bytes')}"
            )
        },
    ),
    Panel(
        "Host CPU",
        "Share of all the host's cores in use.",
        "percentunit",
        {"{{host}}": q.per_host(q.of("rl_cpu_utilization_ratio"))},
    ),
    Panel(
        "Idle GPUs",
        "Cards that a run can see, and that are under 5% busy.",
        "short",
        {"idle": f"sum({gpu_use} < bool 0.05)", "all": f"count({gpu_use})"},
        when_empty="No run has an NVIDIA GPU",
    ),
    Panel(
        "GPU use",
        "Each card once, however many runs share it.",
        "percentunit",
        {"{{host}} GPU {{gpu}}": gpu_use},
        when_empty="No run has an NVIDIA GPU",
    ),
    Panel(
        "GPU power",
        "Summed over the cards, each counted once.",
        "watt",
        {"total": f"sum({q.per_host(q.of('rl_gpu_power_watts'), 'gpu')})"},
        when_empty="No run has an NVIDIA GPU",
    ),
]

EXPORTER = [
    Panel(
        "Exporter CPU",
        "Share of a core that the exporter's own threads use.",
        "percentunit",
        {LEGEND: q.per_run("max", q.rate("rl_exporter_cpu_seconds_total"))},
    ),
    Panel(
        "Exporter errors",
        "Faults of a sensor, disk or output, each second. log.txt has the cause.",
        "short",
        {"{{run}} {{source}}": q.per_run("sum", q.rate("rl_exporter_errors_total"), "source")},
        when_empty="No errors",
    ),
    Panel(
        "Dropped records",
        "Records left out each second for being past a limit.",
        "short",
        {"{{run}} {{reason}}": q.per_run("sum", q.rate("rl_exporter_dropped_total"), "reason")},
    ),
]

DASHBOARD = Dashboard(
    uid="rl-fleet",
    title="RL fleet",
    description="All training runs, and the hardware that they share.",
    variables=[
        *TARGET_VARIABLES,
        Variable("run", f"label_values(rl_run_info{{{TARGETS}}}, run)", many=True),
        Variable(
            "group", f"label_values({q.of('rl_episode_reward_mean')}, group)", default="train"
        ),
    ],
    rows={"Runs": RUNS, "Hardware": HARDWARE, "Exporter health": EXPORTER},
)
