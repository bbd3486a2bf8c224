import re
import statistics
import sys

import pytest
from dashboards import DASHBOARDS, Viewer, expressions, panels
from helpers import column, eventually, only_folder

from rl_exporter import catalog


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Grafana's SDK needs Python 3.11")
def test_the_committed_dashboards_are_not_stale():
    from grafana.generate import dashboards

    for path, text in dashboards().items():
        assert path.read_text() == text, "run: make generate"


@pytest.mark.parametrize("name", DASHBOARDS)
def test_dashboard_linter_s_conventions(name):
    dashboard = DASHBOARDS[name]
    datasource, *variables = dashboard["templating"]["list"]
    assert (datasource["name"], datasource["label"]) == ("datasource", "Data source")
    assert dashboard["editable"] is False
    for variable, expected in zip(variables, ("job", "instance"), strict=False):
        assert (variable["name"], variable["multi"], variable["allValue"]) == (expected, True, ".+")
    assert {variable["refresh"] for variable in variables} == {2}
    assert len({panel["id"] for panel in dashboard["panels"]}) == len(dashboard["panels"])

    targets = [target for panel in panels(name) for target in panel["targets"]]
    for user in (*panels(name), *targets, *variables, *dashboard["annotations"].get("list", [])):
        assert user["datasource"]["uid"] == "${datasource}"
    for panel in panels(name):
        defaults = panel["fieldConfig"]["defaults"]
        assert all((panel["title"], panel["description"], defaults["unit"], defaults["noValue"]))

    known = {metric.name for metric in catalog.METRICS}
    for expression in expressions(name).values():
        pattern = r"(\w+\()?(rl_\w+)(\{.*?\})?(\[.*?\])?"
        for function, metric, selector, window in re.findall(pattern, expression):
            assert re.sub("_(bucket|sum|count)$", "", metric) in known
            assert selector.startswith('{job=~"$job", instance=~"$instance"')
            if metric.endswith("_total") or function in ("rate(", "increase("):
                assert function in ("rate(", "increase(")
                assert window == "[$__rate_interval]"


def test_every_query_answers_and_rewards_and_rates_match_the_csv(services, script):
    pytest.importorskip("torch")
    source = """
        import itertools, pynvml
        from fake_nvml import FakeNvml
        nvml = FakeNvml()
        nvml.overrides["nvmlDeviceGetFanSpeed"] = lambda: 40
        del os.environ["CUDA_VISIBLE_DEVICES"]
        if sys.argv[1] == "other":
            nvml.fail("nvmlDeviceGetName", pynvml.NVML_ERROR_UNKNOWN)
        start_exporter(sys.argv[1]).close()
        run = start_exporter(sys.argv[1], resume=True, total_steps=10**6, window=99)
        run.checkpoints({}).save()
        started = time.monotonic()
        for tick in itertools.count(1):
            with run.phase("collect"):
                time.sleep(max(started + tick / 30 - time.monotonic(), 0))
            run.step(30), run.update(), run.log(loss=1 / tick)
            for reward in (-200, -100, 30):
                run.episode(reward, 10)
    """
    prometheus = services.prometheus()
    for name in ("ppo", "other"):
        script(source, name)
    eventually(
        lambda: prometheus.value("count(count_over_time(rl_episode_reward_mean[1m]) > 12)") == 2, 90
    )
    run, fleet = Viewer(prometheus, "run", "10s", run="ppo"), Viewer(prometheus, "fleet", "10s")
    assert run.empty() == fleet.empty() == set()

    folder = only_folder("ppo")
    rewards, steps, times = (column(folder, name)[2::3] for name in ("reward", "step", "time"))
    assert statistics.mean(column(folder, "reward")) == pytest.approx(-90, abs=1)
    assert run.value("Reward over time", "mean of recent episodes") == pytest.approx(-90)
    assert run.value("Reward over time", "mean in the interval") == pytest.approx(-90, abs=1)
    assert run.value("Reward over time", "p95") == pytest.approx(max(rewards))
    rate = (steps[-1] - steps[0]) / (times[-1] - times[0])
    assert run.value("Step rate") == pytest.approx(rate, rel=0.1)
    assert run.value("Time left") == pytest.approx((10**6 - steps[-1]) / rate, rel=0.1)
    assert (run.value("State"), run.value("Phase shares", "{{phase}}")) == (1, 1)

    # Two runs share the host and its card.
    assert len(fleet.series("Runs", "state")) == 2
    assert fleet.value("GPU power", "total") == 695.194
    assert (fleet.value("Idle GPUs", "idle"), fleet.value("Idle GPUs", "all")) == (0, 1)
    assert len(fleet.series("Host memory", "{{host}}")) == 1
