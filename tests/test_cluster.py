"""Real torchrun and Ray jobs on two hosts, scraped by one real Prometheus."""

import collections
import json
import os
import sys
from pathlib import Path

import pytest
from conftest import TESTS
from dashboards import Viewer
from helpers import ROOT, eventually, only_folder, rows, run_json, samples_in, unavailable
from hosts import ADDRESSES, succeeded
from services import promtool

from rl_exporter.cli import main

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]


def torchrun(hosts, *arguments):
    options = "--nnodes=2 --nproc-per-node=2 --max-restarts=3 --rdzv-endpoint=alpha:29400"
    return [
        hosts.start(
            host,
            *(sys.executable, "-m", "torch.distributed.run", *options.split()),
            *("--rdzv-backend=c10d", f"--local-addr={host}", TESTS / "programs/ddp.py", *arguments),
        )
        for host in ADDRESSES
    ]


def total(prometheus, selector):
    return prometheus.value(f"sum(last_over_time({selector}[15m]))")


def printed(capfd, *words):
    capfd.readouterr()
    assert main(list(map(str, words))) == 0
    return json.loads(capfd.readouterr().out)


def test_torchrun_with_a_killed_worker(hosts, services, capfd):
    prometheus = hosts.prometheus(services)
    jobs = torchrun(hosts, "--iterations", 120, "--kill", 3, 30, "--pause", 0.25)

    # Rank r ends r + 1 episodes of reward r + 1, so the mean is 3 and the hosts' means average 2.7.
    eventually(lambda: prometheus.value("count(rl_run_attempt offset 14s == 2)") == 2, 240)
    viewer = Viewer(prometheus, "run", "10s")
    assert viewer.value("Reward over time", "mean in the interval") == pytest.approx(3, abs=0.03)
    assert viewer.value("Reward over time", "mean of recent episodes") == pytest.approx(3, abs=0.15)
    assert sorted(s["metric"]["host"] for s in viewer.series("RAM", "{{host}} used")) == [
        *ADDRESSES
    ]
    instances = {s["metric"]["instance"] for s in prometheus.query("rl_run_attempt")}
    assert instances == {f"{address}:9464" for address in ADDRESSES.values()}

    for job in jobs:
        succeeded(job)
    assert Path("killed").exists()
    assert total(prometheus, "rl_global_step") == 120 * 4 * 10
    assert total(prometheus, 'rl_run_state{state="finished"}') == 2
    folder = only_folder()
    restored = run_json(folder / "hosts/alpha")["attempts"][-1]["restores"][0]["step"]
    assert total(prometheus, "rl_steps_total") == 4800 - restored
    assert total(prometheus, "rl_episodes_total") == (4800 - restored) / 4

    facts = printed(capfd, "show", folder, "--json")
    assert (facts["state"], facts["step"], facts["episodes"]) == ("finished", 4800, 1200)
    episodes = printed(capfd, "export", folder)["episodes"]
    assert collections.Counter(episodes["reward"]) == {1: 120, 2: 240, 3: 360, 4: 480}
    assert (episodes["episode"], set(episodes["host"])) == (list(range(1, 1201)), set(ADDRESSES))
    assert main(["plot", str(folder)]) == 0
    assert main(["export", str(folder), "--format=openmetrics", "-o", "run.om"]) == 0
    promtool("tsdb", "create-blocks-from", "openmetrics", "run.om", "blocks")


def test_a_lost_host_is_noticed(hosts, services):
    prometheus = hosts.prometheus(services)
    source = "import rl_exporter, time\nrun = rl_exporter.start_exporter('ddp')\n"
    Path("idle.py").write_text(source + "run.episode(1), run.log(a=1), run.step(), time.sleep(600)")
    for rank, host in enumerate(ADDRESSES):
        options = f"--nnodes=2 --node-rank={rank} --master-addr=alpha idle.py".split()
        hosts.start(host, sys.executable, "-m", "torch.distributed.run", *options)
    eventually(lambda: prometheus.value("sum by (run_id) (rl_global_step)") == 2, 120)
    viewer = Viewer(prometheus, "run")
    assert viewer.value("State") == 1
    hosts.power_off("beta")
    eventually(lambda: viewer.value("State") == 4)


def test_rllib_with_a_killed_runner(hosts, services, capfd):
    python = os.environ.get("RAY_PYTHON") or unavailable("RAY_PYTHON is not set: make test-cluster")
    prometheus = hosts.prometheus(services)
    for host, role in zip(
        ADDRESSES, ("--head --include-dashboard=false", "--address=alpha:6379"), strict=True
    ):
        options = f"{role} --node-ip-address={ADDRESSES[host]} --num-cpus=1 --disable-usage-stats"
        resources = ["--resources", json.dumps({host: 1}), "--object-store-memory=100000000"]
        succeeded(
            hosts.start(host, Path(python).with_name("ray"), "start", *options.split(), *resources)
        )
    log = succeeded(hosts.start("alpha", python, TESTS / "programs/rllib_ppo.py"), 600)
    assert "rl-exporter:" not in log

    counts = json.loads(Path("counts.json").read_text())
    assert counts["restarted"]
    assert total(prometheus, "rl_steps_total") == counts["steps"] == counts["run.steps"]
    assert total(prometheus, 'rl_value{name="default_policy/total_loss"}') == counts["loss"]
    assert total(prometheus, 'rl_value{name="from_a_task"}') == counts["steps"]
    assert total(prometheus, 'rl_run_state{state="finished"}') == 2

    ledger = collections.Counter(Path("episodes.ledger").read_text().splitlines())
    folder = only_folder()
    written = collections.Counter(
        f"{row['group']} {float(row['reward']):.0f} {host}"
        for host, part in (("alpha", folder), ("beta", folder / "hosts/beta"))
        for row in rows(part)
    )
    assert written == ledger
    assert {(line.split()[0], line.split()[2]) for line in ledger} == {
        ("train", "alpha"),
        ("train", "beta"),
        ("eval", "alpha"),
    }
    assert total(prometheus, "rl_episodes_total") == ledger.total()

    rollback = TESTS / "programs/ray_rollback.py"
    succeeded(hosts.start("alpha", "RL_EXPORTER_DIRECTORY=rollback", python, rollback), 600)
    (facts,) = printed(capfd, "show", "rollback", "--json")
    assert (facts["step"], facts["episodes"]) == (300, 30)
    assert total(prometheus, 'rl_global_step{run="rollback"}') == 300

    Path("sample.py").write_text(samples_in(ROOT / "docs/clusters.md")[1])
    succeeded(hosts.start("alpha", "RL_EXPORTER_DIRECTORY=sample", python, "sample.py"), 600)
    assert printed(capfd, "show", "sample", "--json")[0]["step"] == 4000
