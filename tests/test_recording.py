import enum
import itertools
import math
import signal
import statistics
import threading
import time

import numpy as np
import pytest
from helpers import Scrape, column, eventually, rows, warnings

from rl_exporter.spool import board, writer
from rl_exporter.training import figures
from rl_exporter.training.rates import Rates, Sample


def test_signed_and_nonfinite_rewards(run):
    for reward in (-200, -100, 30, math.nan, math.inf):
        run.episode(reward)
    scrape = Scrape(run)
    assert scrape("rl_episodes_total") == 5
    assert scrape("rl_nonfinite_total", name="reward") == 2
    assert scrape("rl_episode_reward_mean") == -90
    assert scrape("rl_episode_reward_last") == scrape("rl_episode_reward_best") == 30
    assert (scrape("rl_reward_positive_total"), scrape("rl_reward_negative_total")) == (30, 300)
    buckets = {s.labels["le"]: s.value for s in scrape.all("rl_episode_reward_bucket")}
    assert [buckets[le] for le in ("-300.0", "-200.0", "0.0", "30.0", "+Inf")] == [0, 1, 2, 3, 3]
    run.close()
    assert [row["reward"] for row in rows(run)] == ["-200.0", "-100.0", "30.0", "nan", "inf"]


@pytest.mark.parametrize("at_once", [False, True])
def test_episodes_that_end_at_one_step_are_all_kept(run, at_once):
    run.step(80)
    if at_once:
        run.episodes(np.arange(1, 9), [10] * 8)
    else:
        for reward in range(1, 9):
            run.episode(reward, 10)
    train = run.summary().groups["train"]
    assert (train.reward_mean, train.reward_best, train.length_mean) == (4.5, 8, 10)
    run.close()
    written = [(r["step"], r["episode"], r["length"], r["duration"]) for r in rows(run)]
    assert written == [("80", str(number), "10", "") for number in range(1, 9)]


def test_what_is_unknown_is_absent(run):
    scrape = Scrape(run)
    unknown = (
        "rl_episode_",
        "rl_value",
        "rl_gpu",
        "rl_target",
        "rl_last_progress",
        "rl_checkpoint",
    )
    assert not [s.name for s in scrape.samples if s.name.startswith(unknown) and s.value]
    assert not scrape.all("rl_episode_reward_mean") + scrape.all("rl_episode_reward_best")
    assert run.summary().reward_mean is None
    run.episode(1)
    assert Scrape(run)("rl_episode_length_mean_steps") is None


def test_window_figures_by_group(start):
    run = start(window=50)
    rewards = np.random.default_rng(0).normal(-5, 20, 137)
    for index, reward in enumerate(rewards):
        run.episode(reward, index, duration=index / 10)
        run.episode(1000, group="eval")
        if index % 40 == 0:
            run.summary()
    scrape = Scrape(run)
    assert scrape("rl_episode_reward_mean", group="train") == pytest.approx(rewards[-50:].mean())
    assert scrape("rl_episode_reward_best", group="train") == rewards.max()
    assert scrape("rl_episode_length_mean_steps") == statistics.mean(range(87, 137))
    assert scrape("rl_episode_duration_mean_seconds") == pytest.approx(11.15)
    for percentile in (5, 25, 50, 75, 95):
        found = scrape("rl_episode_reward_percentile", group="train", percentile=str(percentile))
        assert found == pytest.approx(np.percentile(rewards[-50:], percentile))
    assert scrape("rl_episode_reward_mean", group="eval") == 1000
    assert run.summary().reward_mean == pytest.approx(rewards[-50:].mean())


def test_smoothing_matches_a_plain_loop_and_skips_nonfinite_values(run):
    average = weight = 0
    for index, loss in enumerate(np.random.default_rng(1).normal(3, 1, 6000)):
        run.log(loss=loss)
        average, weight = 0.99 * average + 0.01 * loss, 0.99 * weight + 0.01
        if index in (0, 7, 500):
            assert run.summary().smoothed["loss"] == pytest.approx(average / weight)
    run.log(loss=math.nan)
    scrape = Scrape(run)
    assert scrape("rl_value_smoothed", name="loss") == pytest.approx(average / weight)
    assert math.isnan(scrape("rl_value", name="loss"))
    assert scrape("rl_nonfinite_total", name="loss") == 1


def test_names_stay_apart_and_stay_text(run):
    names = ["train/loss.x", "train/loss_x", 'a"b', "two\nlines", "=1+1", "'=1+1", "a,b\\", "ü🎮"]
    run.step(1000)
    run.log({name: index for index, name in enumerate(names)}, values=-1)
    for name in names:
        run.episode(1, group=name)
    scrape = Scrape(run)
    assert [scrape("rl_value", name=name) for name in names] == list(range(8))
    assert scrape("rl_value", name="values") == -1
    assert [scrape("rl_episodes_total", group=name) for name in names] == [1] * 8
    run.close()
    expected = [*names[:4], "'=1+1", "''=1+1", *names[6:]]
    assert [row["name"] for row in rows(run, "values")] == [*expected, "values"]
    assert [row["group"] for row in rows(run)] == expected
    assert set(column(run, "step", "values")) == {1000}


def test_calls_that_share_a_first_name_keep_their_own_values(run):
    calls = ["abc", "acb", "abd", "ab", "abcd", "a", "ba", ""] * 200  # through several segments
    numbers = itertools.count()
    logged = [{name: next(numbers) for name in names} for names in calls]
    for values in logged:
        run.log(values)
    run.close()
    written = sorted((float(row["value"]), row["name"]) for row in rows(run, "values"))
    assert written == [(value, name) for values in logged for name, value in values.items()]


def test_numbers_of_every_kind(run):
    class Task(str, enum.Enum):
        WALK = "walk"

    run.step(np.int64(2))
    run.step(np.array([3]))
    run.step(2**31)
    run.update(4.0)
    run.episode(np.float32(0.5), np.uint8(200), group=Task.WALK, duration=2)
    run.log(a=np.float16(1.5), b=np.array([[2]]), c=True, d=np.int8(-4))
    summary = run.summary()
    assert (run.steps, summary.updates) == (2**31 + 5, 4)
    assert summary.values == {"a": 1.5, "b": 2, "c": 1, "d": -4}
    walk = summary.groups["walk"]
    assert (walk.reward_last, walk.length_mean, walk.duration_mean) == (0.5, 200, 2)


@pytest.mark.parametrize(
    ("call", "argument"),
    [
        ("step(-1)", "n"),
        ("step(1.5)", "n"),
        ("step(True)", "n"),
        ("step(10**400)", "n"),
        ("update('1')", "n"),
        ("update(None)", "n"),
        ("episode('high')", "reward"),
        ("episode('1.5')", "reward"),
        ("episode(None)", "reward"),
        ("episode(10**400)", "reward"),
        ("episode(np.complex64(1j))", "reward"),
        ("episode(np.ones(2))", "reward"),
        ("episode(1, -1)", "length"),
        ("episode(1, 2.5)", "length"),
        ("episode(1, duration=-1.0)", "duration"),
        ("episode(1, duration=math.nan)", "duration"),
        ("episode(1, group=3)", "group"),
        ("episode(1, group=['a'])", "group"),
        ("episode(1, group='')", "group"),
        ("episode(1, group='x' * 201)", "group"),
        ("episode(1, group='\\ud800')", "group"),
        ("episodes(1)", "rewards"),
        ("episodes([1, 'a'])", "rewards"),
        ("episodes([[1], [2, 3]])", "rewards"),
        ("episodes([1, 2], [1])", "lengths"),
        ("episodes([1, 2], [1, -1])", "lengths"),
        ("episodes(np.zeros(5_000_001))", "rewards"),
        ("log(fine=1, loss=[1, 2])", "loss"),
        ("log(fine=1, loss=10**400)", "loss"),
        ("log(loss='1')", "loss"),
        ("log({3: 1})", "a logged name"),
        ("log(0.5)", "values"),
        ("phase(None)", "name"),
    ],
)
def test_a_wrong_argument_is_named_and_records_nothing(run, call, argument):
    def record():
        run.step()
        run.episode(1.0, 1)
        run.log(fine=2, loss=2)

    record()
    with pytest.raises((TypeError, ValueError), match=f"^{argument} "):
        eval(f"run.{call}")
    record()
    run.close()
    assert (run.steps, run.summary().updates, run.summary().episodes) == (2, 0, 2)
    assert (column(run, "reward"), column(run, "value", "values")) == ([1, 1], [2] * 4)


def test_100_000_names_and_groups_leave_metrics_bounded(run, caplog):
    for index in range(100_000):
        run.log({f"name{index}": index})
        run.episode(index, group=f"group{index}")
    run.log(late=math.nan)
    scrape = Scrape(run)
    assert len(scrape.all("rl_value")) == figures.MAX_NAMES
    assert len(scrape.all("rl_episodes_total")) == figures.MAX_GROUPS
    assert scrape("rl_exporter_dropped_total", reason="names") == 100_001 - figures.MAX_NAMES
    assert scrape("rl_exporter_dropped_total", reason="groups") == 100_001 - figures.MAX_GROUPS
    assert scrape("rl_nonfinite_total", name="(other)") == 1
    run.close()
    assert len(warnings(caplog)) == 2  # one for names, one for groups
    assert column(run, "value", "values")[:-1] == column(run, "reward") == list(range(100_000))


def test_records_past_the_backlog_limit_are_counted(run, monkeypatch, caplog):
    monkeypatch.setattr(writer, "MAX_BACKLOG_BYTES", 100_000)
    for _ in range(20_000):
        run.episode(1)
    scrape = Scrape(run)
    kept, dropped = scrape("rl_episodes_total"), scrape("rl_exporter_dropped_total", reason="spool")
    assert dropped > 0
    assert kept + dropped == 20_000
    assert len(warnings(caplog)) == 1
    eventually(lambda: run.episode(2) or run.summary().groups["train"].reward_last == 2)


def test_an_open_phase_counts_and_nesting_counts_once(run):
    leave = threading.Event()

    def act():
        with run.phase("act"):
            leave.wait()

    threads = [threading.Thread(target=act) for _ in range(2)]
    began = time.monotonic()
    with pytest.raises(KeyError), run.phase("learn"), run.phase("learn"):
        for thread in threads:
            thread.start()
        eventually(lambda: Scrape(run)("rl_phase_active", phase="act") == 2)
        time.sleep(0.3)
        during = Scrape(run)
        raise KeyError
    elapsed = time.monotonic() - began
    leave.set()
    for thread in threads:
        thread.join()
    assert during("rl_phase_active", phase="learn") == 1
    assert during("rl_phase_seconds_total", phase="act") >= 0.6
    after = Scrape(run)
    assert 0.3 <= after("rl_phase_seconds_total", phase="learn") <= elapsed
    assert [s.value for s in after.all("rl_phase_active")] == [0, 0]


def test_phases_past_the_limit_are_counted(run):
    for index in range(board.MAX_PHASES + 3):
        with run.phase(f"phase{index}"):
            pass
    scrape = Scrape(run)
    assert len(scrape.all("rl_phase_seconds_total")) == board.MAX_PHASES
    assert scrape("rl_exporter_dropped_total", reason="phases") == 3


def test_rates_skip_set_up_time_and_fall_to_zero():
    rates = Rates(Sample(0, 0, 0))
    assert rates.per_second(Sample(0.1, 0, 0), 10) is None
    for second in range(1, 31):
        working = min(max(second - 4.6, 0), 10.4)
        now = Sample(second, 100 * working, 2 * working)
        rates.add(now)
        if 6 <= second <= 15:
            assert rates.per_second(now, 10) == pytest.approx((1, 100, 2, 0))
    assert rates.per_second(now, 10) == (1, 0, 0, 0)
    assert sum(rates.sampled.distribution().counts) == 25


def test_a_signal_handler_may_record_in_the_middle_of_a_call(run):
    handled = []

    def handler(number, frame):
        handled.append(number)
        run.episode(-1, group="handler")

    previous = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.001, 0.001)
    try:
        for index in range(300_000):
            run.episode(index)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    run.close()
    rewards = column(run, "reward")
    assert rewards.count(-1) == len(handled) > 0
    assert [reward for reward in rewards if reward >= 0] == list(range(300_000))


def test_an_interrupted_summary_loses_nothing(run):
    def interrupt(number, frame):
        raise KeyboardInterrupt

    previous = signal.signal(signal.SIGUSR1, interrupt)
    for _ in range(5):
        run.episodes(np.ones(500_000))
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.003, signal.raise_signal, [signal.SIGUSR1]).start()
            while True:
                run.summary()
    signal.signal(signal.SIGUSR1, previous)
    assert run.summary().groups["train"].episodes == 2_500_000


def test_recording_after_close_warns_once_and_raises_nothing(run, caplog):
    run.episode(1)
    run.close()
    run.close()
    for _ in range(3):
        run.episode(2)
        run.log(loss=1)
        with run.phase("late"):
            run.step()
    assert len(warnings(caplog)) == 1
    assert column(run, "reward") == [1]
    assert run.summary().state == "finished"


def test_a_tuple_is_no_name_even_if_its_item_is(run):
    run.log(loss=1)
    with pytest.raises(TypeError, match=r"^a logged name "):
        run.log({("loss",): 2})
