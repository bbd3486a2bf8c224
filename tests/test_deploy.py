"""Kubernetes, Slurm and the Collector. No cluster runs here, so this checks what can be."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from helpers import ROOT, only_folder, run_json, unavailable

from rl_exporter.cli import main
from rl_exporter.settings import resolve


def test_kustomize_builds_from_the_same_rules_and_dashboards(monkeypatch):
    if not shutil.which("kubectl"):
        unavailable("kubectl is not installed")
    main(["stack", "stack"])
    built = subprocess.check_output(["kubectl", "kustomize", "stack/deploy/kubernetes"])
    by_name = {(r["kind"], r["metadata"]["name"]): r for r in yaml.safe_load_all(built)}
    rules = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())
    assert by_name["PrometheusRule", "rl-exporter"]["spec"] == rules
    for name in ("run", "fleet"):
        (text,) = by_name["ConfigMap", f"rl-exporter-{name}-dashboard"]["data"].values()
        assert json.loads(text) == json.loads(
            (ROOT / f"grafana/dashboards/{name}.json").read_text()
        )

    monitor, pod = (
        by_name["PodMonitor", "rl-exporter"]["spec"],
        by_name["Job", "training"]["spec"]["template"],
    )
    (container,) = pod["spec"]["containers"]
    assert monitor["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    for variable in container["env"]:
        monkeypatch.setenv(variable["name"], variable.get("value", "uid"))
    settings = resolve("test")
    port = {"name": monitor["podMetricsEndpoints"][0]["port"], "containerPort": settings.port}
    assert (container["ports"], settings.host, settings.resume) == ([port], "0.0.0.0", True)


def test_the_slurm_script_saves_requeues_and_resumes(tmp_path):
    """With shell scripts in place of Slurm's three commands."""
    pytest.importorskip("torch")
    stand_ins = {
        "srun": 'echo $$ >step; RL_EXPORTER_HOST=127.0.0.1 exec "$@"',
        "scancel": 'kill -s "${1#--signal=}" "$(cat step)"',
        "scontrol": 'echo "$@" >requeued',
    }
    for name, body in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    Path("train.py").write_text(
        "import rl_exporter\n"
        "run = rl_exporter.start_exporter()\n"
        "checkpoints = run.checkpoints({})\n"
        "restored = checkpoints.restore()\n"
        "run.step(5), print(run.steps, flush=True)\n"
        "while not restored: checkpoints.save_if_due()\n"
    )
    command = ["bash", ROOT / "deploy/slurm/train.sbatch", sys.executable, "train.py"]
    slurm = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "SLURM_JOB_ID": "42",
        "HOME": str(tmp_path),
    }
    with subprocess.Popen(command, env=os.environ | slurm, stdout=subprocess.PIPE) as job:
        assert job.stdout.readline() == b"5\n"
        announced = list(Path("rl-exporter-targets").iterdir())
        job.send_signal(signal.SIGUSR1)
    assert (len(announced), job.returncode) == (1, 128 + signal.SIGTERM)
    assert Path("requeued").read_text() == "requeue 42\n"
    Path("requeued").unlink()
    assert subprocess.check_output(command, env=os.environ | slurm) == b"10\n"
    assert not Path("requeued").exists()
    assert run_json(only_folder())["run_id"] == "42"


def test_the_collector_s_pipeline_is_whole_and_on_loopback():
    config = yaml.safe_load((ROOT / "deploy/collector/collector.yml").read_text())
    for kind, names in config["service"]["pipelines"]["metrics"].items():
        assert set(names) == config[kind].keys()
    protocols = config["receivers"]["otlp"]["protocols"].values()
    assert {protocol["endpoint"].partition(":")[0] for protocol in protocols} == {"127.0.0.1"}
