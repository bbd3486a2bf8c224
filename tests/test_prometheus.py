"""A real Prometheus scrapes real runs."""

import statistics

import pytest
from helpers import column, eventually, only_folder, rows


def test_the_demo_learns_and_prometheus_agrees_with_its_csv(services, script):
    pytest.importorskip("gymnasium")
    prometheus = services.prometheus()
    source = "from rl_exporter.cli import main; sys.exit(main())"
    done = script(source, "demo", "--seconds", 12).finish()
    folder = only_folder("demo")
    assert str(folder) in done.out
    assert "/metrics" in done.out

    def last(metric):
        return prometheus.value(f"last_over_time({metric}[5m])")

    eventually(lambda: last('rl_run_state{state="finished"}') == 1)
    rewards = column(folder, "reward")
    assert statistics.mean(rewards[:20]) < 60
    assert statistics.mean(rewards[-100:]) > 400
    assert last("rl_episodes_total") == len(rewards)
    assert last("rl_steps_total") == sum(column(folder, "length"))
    assert last("rl_reward_positive_total") == sum(rewards)
    assert last("rl_episode_reward_mean") == pytest.approx(statistics.mean(rewards[-100:]))
    assert last("rl_episode_reward_best") == max(rewards)
    assert last('rl_value{name="entropy"}') == float(rows(folder, "values")[-1]["value"])


def test_prometheus_finds_all_twelve_runs_of_a_sweep(services, script):
    prometheus = services.prometheus()
    source = """
        run = start_exporter("sweep")
        run.step(int(sys.argv[1]))
        say(run.url, run.directory), input()
    """
    sweep = [script(source, steps, RL_EXPORTER_PORT="") for steps in range(1, 13)]
    urls, folders = zip(*(process.line().split() for process in sweep), strict=True)
    assert len(set(urls)) == len(set(folders)) == 12
    eventually(lambda: prometheus.value("sum(rl_steps_total)") == 78)
