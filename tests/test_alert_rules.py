"""`promtool test rules`. Each case changes a healthy run, and names every alert that then fires."""

import re

import pytest
import yaml
from helpers import ROOT
from services import promtool

from rl_exporter import catalog

RULES = ROOT / "deploy/prometheus/alerts.yml"
ALERTS = [rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]]
GIB = 2**30
CARD = 'gpu="0"'

# One sample a minute, for two hours.
HEALTHY = {
    "rl_run_attempt": "1x120",
    "rl_run_start_timestamp_seconds": "0x120",
    'rl_run_state{state="running"}': "1x120",
    'rl_run_state{state="failed"}': "0x120",
    "rl_steps_total": "0+6000x120",
    "rl_last_progress_timestamp_seconds": "0+60x120",
    "rl_memory_used_bytes": f"{7 * GIB}x120",
    "rl_memory_limit_bytes": f"{10 * GIB}x120",
    "rl_memory_threshold_ratio": "0.9x120",
    "rl_swap_used_bytes": f"{GIB}x120",
    "rl_disk_free_bytes": f"{40 * GIB}-1000000x120",
    'rl_nonfinite_total{name="reward"}': "0x120",
    "rl_checkpoint_failures_total": "0x120",
    "rl_checkpoint_interval_seconds": "600x120",
    "rl_checkpoint_size_bytes": f"{GIB}x120",
    "rl_checkpoint_last_timestamp_seconds": "_x10 "
    + " ".join(f"{600 * n}x9" for n in range(1, 13)),
    'rl_exporter_dropped_total{reason="spool"}': "0x120",
    # An H100 at full load.
    f"rl_gpu_temperature_celsius{{{CARD}}}": "61x120",
    f'rl_gpu_throttled{{{CARD},reason="power_cap"}}': "1x120",
    f'rl_gpu_throttled{{{CARD},reason="software_thermal"}}': "0x120",
    f"rl_gpu_memory_used_bytes{{{CARD}}}": f"{60 * GIB}x120",
    f"rl_gpu_memory_total_bytes{{{CARD}}}": f"{80 * GIB}x120",
    f"rl_gpu_sampled_utilization_ratio_sum{{{CARD}}}": "0+30x120",
    f"rl_gpu_sampled_utilization_ratio_count{{{CARD}}}": "0+60x120",
}


def until(minute, **last):
    """A run whose series end, as when its process is gone."""
    series = {name: HEALTHY[name].replace("x120", f"x{minute}") for name in HEALTHY}
    series["rl_checkpoint_last_timestamp_seconds"] = f"0+60x{minute}"
    for state, value in last.items():
        series[f'rl_run_state{{state="{state}"}}'] = f"{1 - value}x{minute - 1} {value}"
    return {name: f"{values} stale" for name, values in series.items()}


RESUMED = {
    'rl_run_attempt{instance="b"}': "_x63 2x60",
    'rl_run_state{instance="b",state="running"}': "_x63 1x60",
    'rl_run_start_timestamp_seconds{instance="b"}': "_x63 3780x60",
    'rl_steps_total{instance="b"}': "_x63 0+6000x60",
}
OTHER_HOST = {
    'rl_run_attempt{instance="b"}': "1x120",
    'rl_run_state{instance="b",state="running"}': "1x120",
}
NO_RECORDS = {"rl_last_progress_timestamp_seconds": "_x120", "rl_steps_total": "0x120"}
NEVER_BEGUN = NO_RECORDS | {
    "rl_checkpoint_last_timestamp_seconds": "_x120",
    "rl_checkpoint_interval_seconds": "_x120",
}
IDLE = {f"rl_gpu_sampled_utilization_ratio_sum{{{CARD}}}": "0+30x60 1800x60"}

# name: (changes, minute, the alerts that are firing then)
CASES = {
    **{f"healthy at {minute}": ({}, minute, "") for minute in (1, 9, 21, 45, 119)},
    "over the threshold": (
        {"rl_memory_used_bytes": f"{7 * GIB}x59 {9.1 * GIB}x60"},
        61,
        "MemoryOverThreshold",
    ),
    "over its own lower threshold": (
        {"rl_memory_threshold_ratio": "0.6x120"},
        2,
        "MemoryOverThreshold",
    ),
    "a leak": ({"rl_memory_used_bytes": f"{GIB}+{GIB // 15}x120"}, 100, "MemoryRunningOut"),
    "growth with much room": ({"rl_memory_used_bytes": f"{GIB}+{GIB // 50}x120"}, 100, ""),
    **{
        f"flat at minute {minute}, after a start-up": (
            {"rl_memory_used_bytes": f"{GIB}+{1.2 * GIB}x5 {7 * GIB}x114"},
            minute,
            "",
        )
        for minute in (15, 18, 25)
    },
    "a leak under a sawtooth": (
        {
            "rl_memory_used_bytes": " ".join(
                str(GIB + n * GIB // 15 + n % 4 * GIB // 4) for n in range(120)
            )
        },
        100,
        "MemoryRunningOut",
    ),
    "a leak at each evaluation": (
        {"rl_memory_used_bytes": " ".join(f"{GIB + n * 2 * GIB // 3}x9" for n in range(12))},
        107,
        "MemoryRunningOut",
    ),
    "one jump in mid-run": ({"rl_memory_used_bytes": f"{GIB}x59 {7 * GIB}x60"}, 78, ""),
    "saving, and recording nothing": (NO_RECORDS, 45, ""),
    "a long set-up": (NEVER_BEGUN, 29, ""),
    "hung in its set-up": (NEVER_BEGUN, 32, "TrainingStalled"),
    "there for its hardware alone": (
        NEVER_BEGUN | {"rl_checkpoint_failures_total": "_x120"},
        32,
        "",
    ),
    "swapping": ({"rl_swap_used_bytes": f"0x59 0+{GIB // 10}x60"}, 70, "Swapping"),
    "stalled": ({"rl_last_progress_timestamp_seconds": "0+60x60 3600x60"}, 72, "TrainingStalled"),
    "a pause to evaluate": (
        {
            "rl_last_progress_timestamp_seconds": "0+60x60 3600x4 3960+60x60",
            "rl_steps_total": "0+6000x60 360000x4 366000+6000x60",
        },
        66,
        "",
    ),
    "killed": (until(60), 63, "RunVanished"),
    "one of two hosts lost": (until(60) | OTHER_HOST, 63, "RunVanished"),
    "killed and resumed elsewhere": (until(60) | RESUMED, 70, ""),
    "finished": (until(60, running=0), 75, ""),
    "failed": (until(60, running=0, failed=1), 62, "RunFailed"),
    "failed and resumed": (until(60, running=0, failed=1) | RESUMED, 70, ""),
    "a first NaN loss": ({'rl_nonfinite_total{name="loss"}': "_x60 1x60"}, 60, "NonFiniteValue"),
    "a NaN reward": ({'rl_nonfinite_total{name="reward"}': "0x59 1x60"}, 60, "NonFiniteValue"),
    "a NaN long ago": ({'rl_nonfinite_total{name="loss"}': "_x60 1x60"}, 90, ""),
    "slow": ({"rl_steps_total": "0+6000x60 360600+600x60"}, 77, "ThroughputCollapsed"),
    "hot": ({f"rl_gpu_temperature_celsius{{{CARD}}}": "61x59 91x60"}, 66, "GpuTooHot"),
    "throttled": (
        {f'rl_gpu_throttled{{{CARD},reason="software_thermal"}}': "0x59 1x60"},
        68,
        "GpuTooHot",
    ),
    "GPU full": (
        {f"rl_gpu_memory_used_bytes{{{CARD}}}": f"{78 * GIB}x120"},
        6,
        "GpuMemoryNearlyFull",
    ),
    "GPU idle": (IDLE, 95, "GpuIdle"),
    "a CPU job beside a GPU": (IDLE | {f"rl_gpu_memory_used_bytes{{{CARD}}}": "0x120"}, 95, ""),
    "a failed save": ({"rl_checkpoint_failures_total": "0x59 1x60"}, 60, "CheckpointFailing"),
    "saves stopped": (
        {"rl_checkpoint_last_timestamp_seconds": "_x10 600x110"},
        42,
        "CheckpointOverdue",
    ),
    "never saved": ({"rl_checkpoint_last_timestamp_seconds": "_x120"}, 32, "CheckpointOverdue"),
    "no room for a checkpoint": ({"rl_disk_free_bytes": f"{1.5 * GIB}x120"}, 11, "DiskLow"),
    "disk filling": ({"rl_disk_free_bytes": f"{40 * GIB}-{GIB // 4}x120"}, 30, "DiskLow"),
    "errors": ({'rl_exporter_errors_total{source="disk"}': "_x60 1+9x60"}, 72, "ExporterErrors"),
    "one error": ({'rl_exporter_errors_total{source="disk"}': "_x60 1 2x60"}, 72, ""),
    "drops": ({'rl_exporter_dropped_total{reason="spool"}': "0x59 9x60"}, 60, "RecordsDropped"),
}


def with_run_labels(series):
    name, _, labels = series.rstrip("}").partition("{")
    instance = "" if "instance" in labels else 'instance="a",'
    return f'{name}{{job="rl",run="ppo",run_id="1",{instance}{labels}}}'


@pytest.mark.parametrize("case", CASES)
def test_which_alerts_fire(tmp_path, case):
    changes, minute, expected = CASES[case]
    inputs = [{"series": with_run_labels(s), "values": v} for s, v in (HEALTHY | changes).items()]
    firing = [{"labels": f'{{alertname="RL{name}"}}', "value": 1} for name in expected.split()]
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    check = {"expr": query, "eval_time": f"{minute}m", "exp_samples": firing}
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}
    suite = {"rule_files": [str(RULES)], "evaluation_interval": "1m", "tests": [test]}
    (tmp_path / "case.yml").write_text(yaml.safe_dump(suite))
    assert "SUCCESS" in promtool("test", "rules", tmp_path / "case.yml")


@pytest.mark.parametrize("rule", ALERTS, ids=lambda rule: rule["alert"])
def test_every_alert_is_complete(rule):
    assert rule["labels"]["severity"] in ("critical", "warning", "info")
    assert rule["annotations"].keys() == {"summary", "action"}
    assert rule["alert"] in {f"RL{expected}" for *_, expected in CASES.values()}
    assert rule["alert"] in (ROOT / "docs/alerts.md").read_text()
    used = {re.sub("_(sum|count)$", "", name) for name in re.findall(r"rl_\w+", rule["expr"])}
    assert used <= {metric.name for metric in catalog.METRICS}
