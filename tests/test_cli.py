import contextlib
import gc
import json
import math
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pytest
from dashboards import Viewer
from fake_nvml import FakeNvml
from helpers import Scrape, column, eventually, only_folder, rows, run_json, spools
from services import promtool

from rl_exporter.cli import main
from rl_exporter.folder import recovery

pytest.importorskip("pyarrow")

from rl_exporter.report import figure, reading, sources


@pytest.fixture
def cli(capfd):
    def cli(*words, code=0):
        capfd.readouterr()
        assert main(list(map(str, words))) == code
        printed = capfd.readouterr()
        return printed.err if code else printed.out

    return cli


def test_show_finishes_a_killed_run(script, cli):
    script("""
        run = start_exporter("test", total_steps=40_000)
        for reward in range(10_000):
            run.step(2), run.episode(-reward)
        die()
    """).finish(-9)
    for _ in range(2):
        facts = json.loads(cli("show", only_folder(), "--json"))
        assert (facts["state"], facts["step"], facts["episodes"]) == ("killed", 20_000, 10_000)
        assert (facts["reward_mean"], facts["groups"]["train"]["reward_best"]) == (-9949.5, 0)
        assert column(only_folder(), "reward") == [-reward for reward in range(10_000)]
    assert "20,000 (50%)" in cli("show")
    assert not spools()


def test_show_counts_only_the_rewards_that_are_in_its_mean(run, cli):
    run.episodes([1, math.nan, 3])
    run.close()
    assert "mean 2 over the last 2 of 3 episodes" in cli("show", run.directory)


def test_show_lists_live_finished_and_failed_runs_past_a_damaged_one(start, cli, capfd):
    live = start("live", labels={"note": "\x1b[31m"})
    live.episodes([1, math.nan, 3], group="=walk")
    start("done").close()
    with pytest.raises(KeyError), start("failed") as failed:
        raise KeyError("oops")
    eventually(lambda: rows(live))
    listed = {facts["name"]: facts for facts in json.loads(cli("show", "--json"))}
    assert {name: facts["state"] for name, facts in listed.items()} == {
        "live": "running",
        "done": "finished",
        "failed": "failed",
    }
    assert (listed["live"]["reward_mean"], listed["done"]["reward_mean"]) == (2, None)
    described = cli("show", live.directory)
    assert all(text in described for text in (live.url, "reward (=walk)", "peak memory"))
    assert "\x1b" not in described
    assert "KeyError: 'oops'" in cli("show", failed.directory)
    (failed.directory / "run.json").write_text("[]")
    assert main(["show"]) == 1
    printed = capfd.readouterr()
    assert "runs/live" in printed.out
    assert "run.json is damaged" in printed.err


def test_the_listing_reads_only_the_end_of_a_large_file(run, cli):
    run.episodes(range(200_000))
    run.close()
    assert json.loads(cli("show", "--json"))[0]["reward_mean"] == 199_949.5


@pytest.fixture
def resumed(start):
    """Saved at step 200, stopped at 260, resumed to 300. The reward is the attempt."""
    pytest.importorskip("torch")
    for attempt, stop in ((1, 260), (2, 300)):
        with start(resume=True) as run:
            checkpoints = run.checkpoints({}, every_steps=200)
            checkpoints.restore()
            while run.steps < stop:
                run.step()
                run.episode(attempt, 1)
                run.log(loss=attempt)
                checkpoints.save_if_due()
            if attempt == 2:
                checkpoints.restore("best")  # to evaluate: no training follows
    return run.directory


def test_the_surviving_history_is_shown_drawn_and_exported(resumed, cli):
    surviving = [1] * 200 + [2] * 100
    (source,) = sources.load(resumed)
    assert source.rewards["train"].steps.tolist() == list(range(1, 301))
    assert (
        source.rewards["train"].values.tolist()
        == source.values["loss"].values.tolist()
        == surviving
    )
    facts = json.loads(cli("show", resumed, "--json"))
    assert (facts["reward_mean"], len(facts["checkpoints"])) == (2, 1)
    assert (facts["step"], facts["episodes"]) == (300, 300)
    assert [attempt["abandoned_steps"] for attempt in facts["attempts"]] == [[], [[200, 260]]]
    assert "went back from step 260 to 200" in cli("show", resumed)
    exported = json.loads(cli("export", resumed))["episodes"]
    assert (exported["episode"], exported["reward"]) == (list(range(1, 301)), surviving)


def test_the_backfill_goes_on_from_a_restored_checkpoint_s_figures(start, cli):
    pytest.importorskip("torch")
    for rewards in ([500, 100, "save", 900], [10]):
        with start(resume=True) as run:
            checkpoints = run.checkpoints({})
            checkpoints.restore()
            for reward in rewards:
                time.sleep(0.01)
                checkpoints.save() if reward == "save" else (run.episode(reward), run.log(x=reward))
            live = Scrape(run)
    lines = cli("export", run.directory, "--format", "openmetrics").splitlines()
    last = {line.partition("{")[0]: line.split()[-2] for line in lines}
    assert live("rl_episode_reward_best") == 500
    for name in ("episode_reward_best", "episode_reward_mean", "value_smoothed", "episodes_total"):
        assert float(last[f"rl_{name}"]) == pytest.approx(live(f"rl_{name}"))


def test_an_attempt_that_saved_without_training_brings_no_pass_back(start):
    pytest.importorskip("torch")
    for attempt, stop in enumerate((26, 20, 30), 1):
        with start(resume=True) as run:
            checkpoints = run.checkpoints({}, every_steps=20)
            if checkpoints.restore():
                checkpoints.save()
            while run.steps < stop:
                run.step()
                run.episode(attempt)
                checkpoints.save_if_due()
    assert next(sources.load(run.directory)).rewards["train"].values.tolist() == [1] * 20 + [3] * 10


@pytest.mark.parametrize("attempts", [[0, 1], [0, 1, 1], [0, 2], [1], [2, 1]])
def test_evaluations_of_the_best_checkpoint_hide_no_training(start, cli, attempts):
    """`attempts` is how many evaluations each has. The first trains, and goes back once."""
    pytest.importorskip("torch")
    for number, evaluations in enumerate(attempts):
        with start(resume=True, window=2) as run:
            checkpoints = run.checkpoints({})
            for reward in () if number else (10, 10, "save", 1, "save", 7, "restore", 1):
                time.sleep(0.01)
                if isinstance(reward, str):
                    getattr(checkpoints, reward)()
                else:
                    run.step(), run.episode(reward), run.episode(5, group="eval")
            for _ in range(evaluations):
                time.sleep(0.01)
                checkpoints.restore("best")
                run.episodes([99, 99], group="eval")
    facts = json.loads(cli("show", run.directory, "--json"))
    assert (facts["step"], facts["reward_mean"]) == (4, 1)
    assert facts["groups"]["eval"]["reward_mean"] == 99
    exported = json.loads(cli("export", run.directory))["episodes"]
    assert exported["reward"] == [10, 5, 10, 5, 1, 5, 1, 5] + [99, 99] * sum(attempts)
    assert exported["episode"] == list(range(1, 9 + 2 * sum(attempts)))


def test_an_evaluation_stays_when_training_goes_on_and_changes_no_setting(start, cli, caplog):
    pytest.importorskip("torch")

    def train(seed, until, **options):
        with start(resume=True, labels={"seed": seed}, **options) as run:
            checkpoints = run.checkpoints({}, every_steps=2)
            checkpoints.restore()
            while run.steps < until:
                run.step(), run.episode(-run.steps), checkpoints.wait(), checkpoints.save_if_due()
                time.sleep(0.01)
        return run.directory

    folder, _ = (train(seed, 5, config={"lr": 0.1}, total_steps=10) for seed in (0, 1))
    with start(resume=True, labels={"seed": 0}) as run:
        run.checkpoints({}).restore("best")
        run.tracker(1, group="eval/hard").step([42], [True])
    assert not caplog.records
    assert "5 (50%)" in cli("show", folder)
    train(1, 0, config={"lr": 0.5})
    train(0, 7)
    assert [source.name for source in sources.load(Path("runs"))] == ["test", "test"]
    exported = json.loads(cli("export", folder))
    assert exported["episodes"]["reward"] == [-1, -2, -3, -4, 42, -5, -6, -7]
    assert (exported["run"]["config"], exported["run"]["total_steps"]) == ({"lr": 0.1}, 10)
    assert "step=2_reward=-1.5.pt (best)" in cli("show", folder)


@pytest.mark.parametrize(
    ("total_steps", "steps_after_saving", "state"),
    [(10, 0, "failed"), (None, 1, "failed"), (5, 0, "finished"), (None, 0, "finished")],
)
def test_an_evaluation_finishes_no_training(start, cli, total_steps, steps_after_saving, state):
    pytest.importorskip("torch")
    with pytest.raises(ZeroDivisionError), start(total_steps=total_steps) as run:
        run.step(5), run.checkpoints({}).save(), run.step(steps_after_saving), 1 / 0
    with start(resume=True) as run:
        run.checkpoints({}).restore()
        run.episode(1, group="eval")
    assert json.loads(cli("show", "--json"))[0]["state"] == state
    assert json.loads(cli("export", run.directory))["run"]["state"] == state


def test_the_evaluation_of_a_checkpoint_survives_with_it(start, cli):
    pytest.importorskip("torch")
    for until in (25, 30):
        with start(resume=True) as run:
            checkpoints = run.checkpoints({}, every_steps=10)
            checkpoints.restore()
            while run.steps < until:
                run.step(5), run.episode(1), checkpoints.wait()
                if checkpoints.save_if_due():
                    time.sleep(0.01)
                    run.episode(run.steps, group="eval"), run.log({"eval/score": run.steps})
    exported = json.loads(cli("export", run.directory))
    assert exported["episodes"]["reward"] == [1, 1, 10, 1, 1, 20, 1, 1, 30]
    assert exported["episodes"]["episode"] == list(range(1, 10))
    assert exported["values"]["value"] == [10, 20, 30]


def test_an_evaluation_and_a_warm_up_between_two_trainings(start, cli):
    pytest.importorskip("torch")

    def train(run, rewards):
        for reward in rewards:
            time.sleep(0.01)
            run.step(), run.episode(reward)
        time.sleep(0.01)

    def shown():
        facts = json.loads(cli("show", only_folder(), "--json"))
        back = [attempt["abandoned_steps"] for attempt in facts["attempts"]]
        return facts["step"], facts["groups"]["train"]["episodes"], back

    with start(window=1) as run:
        checkpoints = run.checkpoints({})
        train(run, [9]), checkpoints.save(), train(run, [1, 1]), checkpoints.save(), train(run, [1])
    with start(resume=True) as run:
        run.checkpoints({}).restore("best")
        run.episode(5, group="eval")
        eventually(lambda: shown() == (4, 4, [[], []]) and len(rows(run)) == 5)
    with start(resume=True) as run:
        train(run, [-7, -7]), run.checkpoints({}).restore(), train(run, [2])
    assert shown() == (4, 4, [[], [], [[3, 4]]])


def test_a_program_that_counts_no_steps_goes_back_too(start, cli):
    pytest.importorskip("torch")
    for attempt, (episodes, group) in enumerate([(26, "train"), (5, "train"), (3, "eval")], 1):
        with start(resume=True) as run:
            checkpoints = run.checkpoints({}, every_episodes=20)
            checkpoints.restore()
            for _ in range(episodes):
                time.sleep(0.005)
                run.episode(attempt, group=group)
                checkpoints.save_if_due()
    (source,) = sources.load(run.directory)
    assert source.rewards["train"].values.tolist() == [1] * 20 + [2] * 5
    assert json.loads(cli("show", "--json"))[0]["episodes"] == 25


def test_the_listing_looks_past_a_long_evaluation(run, cli):
    run.episodes([1] * 1000)
    run.episodes([99] * 70_000, group="eval")
    run.close()
    assert json.loads(cli("show", "--json"))[0]["reward_mean"] == 1


def test_one_damaged_run_stops_no_command_for_the_others(start, capfd):
    for name in ("good", "rows", "manifest"):
        with start(name) as run:
            run.episode(1)
    (only_folder("manifest") / "run.json").write_text("{")
    with (only_folder("rows") / "episodes.csv").open("a") as file:
        file.write("1.5,1,1,2,train,high,,\n")
    for words, done in ((["show"], "runs/good"), (["plot", "runs"], "reward.png")):
        assert main(words) == 1
        printed = capfd.readouterr()
        assert done in printed.out
        assert all(cause in printed.err for cause in ("is damaged", "'high'"))


def test_export_never_writes_over_a_run_s_own_file(run, cli):
    run.close()
    assert "own file" in cli("export", run.directory, "-o", run.directory / "run.json", code=1)
    assert run_json(run)["format"] == 1


def test_losses_are_drawn_before_clocks(run):
    run.log(dict.fromkeys(["time/fps", *"abcdefgh", "train/value_loss"], 1))
    run.close()
    picture = figure.Picture(None, None)
    picture.add(next(sources.load(run.directory)))
    assert ([*picture.values], picture.left_out) == (
        ["train/value_loss", *"abcdefgh"],
        {"time/fps"},
    )


def test_any_logged_name_can_be_plotted(run, cli):
    run.log({f"n{index}": index for index in range(1200)})
    run.close()
    cli("plot", "runs", "--values", "n1100", "-o", "a.svg")
    assert "n1100" in Path("a.svg").read_text()


def test_the_commands_read_variables_as_a_run_does(start, cli, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("RL_EXPORTER_DIRECTORY", "~/runs")
    monkeypatch.setenv("RL_EXPORTER_TARGETS_DIRECTORY", "~/targets")
    start().close()
    assert "home/runs/test" in cli("show")
    cli("stack", "monitoring")
    assert not Path("~").exists()


def test_a_rollback_within_an_attempt(run):
    pytest.importorskip("torch")
    checkpoints = run.checkpoints({})
    for reward, then in enumerate([None, "save", None, "restore", None, None]):
        run.step()
        run.episode(reward)
        time.sleep(0.01)
        if then:
            getattr(checkpoints, then)()
        time.sleep(0.01)
    run.close()
    (source,) = sources.load(run.directory)
    assert source.rewards["train"].values.tolist() == [0, 1, 4, 5]


def test_seeds_are_drawn_as_mean_and_spread(start, cli):
    for name, seed in (("a", 1), ("a", 3), ("$b$ _", 5)):
        with start(name, labels={"seed": seed}) as run:
            for _ in range(50):
                run.step(10)
                run.episode(seed)
                run.log(loss=1)
    picture = figure.Picture(None, None)
    for source in sources.load(Path("runs")):
        picture.add(source)
    band = figure.across_seeds(picture.rewards["a", "train"])
    assert (set(band.middle), set(band.low), set(band.high)) == ({2}, {1}, {3})
    assert cli("plot", "runs", "-o", "a.svg") == "a.svg\n"
    assert all(text in Path("a.svg").read_text() for text in ("a (2 runs)", "$b$ _", "loss"))
    cli("plot", "runs/a")
    assert Path("reward.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("window", [None, 1, 7, 12, 100])
def test_an_evaluation_is_drawn_as_the_mean_of_all_its_episodes(run, window):
    for _ in range(4):
        run.step(1000)
        run.episodes([10, 30, 50, 70, 90], group="eval")
    run.close()
    band = figure.smooth(next(sources.load(run.directory)).rewards["eval"], window)
    assert (band.steps.tolist(), set(band.middle)) == ([1000, 2000, 3000, 4000], {50})


PLAIN = "timestep,reward,loss\n1000,-1234.5,0.25\n2000,7,\n3000,8.5,1e-3\n"


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN.encode(),
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        PLAIN.replace(",", ";").replace(".", ",").upper().encode(),
        f"Résultats, mai\n\n{PLAIN}\n,,\n \n".encode("cp1252"),
        PLAIN.replace(",", " , ").rstrip().encode(),
        "Loss;Time step;Reward;Note\n0,25;1.000;\u22121.234,5;a\n"
        "N/A;2.000;7;\n0,001;3.000;8,5;\n".encode(),
        "Timestep;Reward;Loss\n1\xa0000;-1\u2019234,5;0,25\xa0%\n"
        "2\xa0000;7;#DIV/0!\n3\xa0000;8,5;0,001%\n".encode("cp1252"),
        b"step,global_step,episodic_return,loss\n9,1000,-1234.5,.25\n8,2000,7,\n7,3000,8.5,.001\n",
        b'timestep,reward,loss\n"1,000","-1,234.5",0.25\n"3,000",8.5,0.001\n"2,000",7,\n',
        b'#{"t_start": 1.5, "env_id": "a;b"}\nr,l,t,loss\n'
        b"-1234.5,1000,1,0.25\n7,1000,2,\n8.5,1000,3,.001\n",
    ],
)
def test_csv_files_as_people_save_them(saved):
    Path("log.csv").write_bytes(saved)
    (source,) = sources.load(Path("log.csv"))
    assert [list(c) for c in source.rewards["train"]] == [[1000, 2000, 3000], [-1234.5, 7, 8.5]]
    assert {n: [list(c) for c in curve] for n, curve in source.values.items()} == {
        "loss": [[1000, 3000], [0.25, 0.001]]
    }


@pytest.mark.parametrize("saved", [PLAIN.encode(), PLAIN.encode("utf-16"), b"step,r\n1,2,3\n"])
def test_no_thread_holds_a_file_once_it_is_read(saved, monkeypatch):
    """Arrow's would abort the process if they freed it while Python was exiting."""
    monkeypatch.setattr(reading, "_RELEASE_SECONDS", 1000)
    Path("log.csv").write_bytes(saved)
    with contextlib.suppress(ValueError):
        list(sources.load(Path("log.csv")))
    assert not [each for each in gc.get_objects() if type(each) is reading._Span]


def test_runs_with_other_hyperparameters_are_not_seeds(start):
    for seed, alpha in enumerate((0.1, 0.1, 0.5)):
        start(config={"alpha": alpha, "gamma": 0.9, "seed": seed, "out": str(seed)}).close()
    names = sorted(source.name for source in sources.load(Path("runs")))
    assert names == ["test alpha=0.1", "test alpha=0.1", "test alpha=0.5"]


@pytest.mark.parametrize(
    ("key", "values"),
    [("env", ("CartPole", "Acrobot")), ("net", ([64], [256])), ("num_seed_steps", (100, 5000))],
)
@pytest.mark.parametrize("seeds", [(1,), (1, 2)])
def test_text_and_lists_set_experiments_apart(start, key, values, seeds):
    for value in values:
        for seed in seeds:
            own = {"out": f"{value}-{seed}"} if len(seeds) > 1 else {}
            start(config={key: value, "seed_id": seed, **own}).close()
    names = sorted(source.name for source in sources.load(Path("runs")))
    assert names == sorted(f"test {key}={value}" for value in values for _ in seeds)


@pytest.mark.parametrize("key", ["env_id", "envName", "task", "algo.name", "num_seeds"])
def test_one_run_of_each_task_is_no_set_of_seeds(start, key, caplog):
    for seed, value in ((8271, 10), (113, 20)):
        value = value if key == "num_seeds" else str(value)
        start(config={key: value, "seed": seed, "env_log_dir": f"logs/{seed}"}).close()
    names = sorted(source.name for source in sources.load(Path("runs")))
    assert names == [f"test {key}=10", f"test {key}=20"]
    assert "their env_log_dir differs" in caplog.text


def test_files_of_one_name_are_not_seeds():
    paths = [Path("ppo/log.csv"), Path("dqn/log.csv")]
    for path in paths:
        path.parent.mkdir()
        path.write_text(PLAIN)
    assert [source.name for source in sources.load(*paths)] == ["ppo/log", "dqn/log"]


@pytest.mark.parametrize(
    ("last", "reward"), [("0.125", 0.125), ("1,5", 1.5), ("1.234,5", 1234.5), ("1.125", None)]
)
def test_what_comes_late_in_a_file_counts_too(cli, last, reward):
    early = "".join(f"{step};0;;;\n" for step in range(1, 200_000))
    Path("log.csv").write_text(f"timestep;reward;loss;note;group\n{early}200000;{last};3;done;\n")
    if reward is None:
        assert "may have a decimal mark" in cli("plot", "log.csv", code=1)
    else:
        (source,) = sources.load(Path("log.csv"))
        assert source.rewards["train"].values[-1] == reward
        assert {name: curve.values.tolist() for name, curve in source.values.items()} == {
            "loss": [3]
        }


def test_a_second_column_of_rewards_is_drawn_as_a_value():
    Path("log.csv").write_text("step,reward,return\n1,2,3\n")
    (source,) = sources.load(Path("log.csv"))
    assert (source.rewards["train"].values[0], source.values["return"].values[0]) == (2, 3)


def test_a_folder_of_monitor_files_is_one_training():
    Path("0.monitor.csv").write_text("#{}\nr,l,t\n1,10,0.5\n3,30,2.5\n")
    Path("1.monitor.csv").write_text("#{}\nr,l,t\n2,20,1.5\n")
    Path("2.monitor.csv").write_text("#{}\nr,l,t\n")
    (source,) = sources.load(Path())
    assert [list(c) for c in source.rewards["train"]] == [[10, 30, 60], [1, 2, 3]]


def test_a_run_s_own_file_after_a_spreadsheet_saved_it(run, cli):
    run.episodes([1.5, 2])
    run.close()
    path = run.directory / "episodes.csv"
    path.write_text(path.read_text().replace(",", ";").replace(".", ",").strip(), "utf-8-sig")
    assert json.loads(cli("show", run.directory, "--json"))["reward_mean"] == 1.75


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"a,b\n1,2\n", "no header with the columns timestep and reward"),
        (bytes(range(256)), "no header"),
        (b"timestep,reward\n", "no episodes"),
        (b"timestep,reward\n1,high\n", "column reward: Failed to parse string: 'high'"),
        (b"timestep,reward\n1,2\n3,4,5\n", "3,4,5"),
        (b"timestep,reward\n1,2\n,4\n", "no timestep"),
        (b"timestep;reward\n1.000;2\n", "'1.000' may have a decimal mark or"),
    ],
)
def test_a_file_that_cannot_be_understood(cli, content, cause):
    Path("log.csv").write_bytes(content)
    message = cli("plot", "log.csv", code=1)
    assert "log.csv" in message
    assert cause in message


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("show nowhere", "nowhere doesn't exist"),
        ("show empty", "holds no run"),
        ("plot runs -o a.txt", "must end in"),
        ("plot runs --values los", "nothing was logged as los"),
        ("plot runs -o no/a.png", "no/a.png"),
        ("export runs", "holds 2 runs"),
        ("export runs/a -o no/a.json", "doesn't exist"),
        ("watch 4194305", "no process"),
    ],
)
def test_ordinary_mistakes(start, cli, words, cause):
    Path("empty").mkdir()
    for name in "ab":
        with start(name) as run:
            run.episode(1)
    assert cause in cli(*words.split(), code=1)


def test_json_gives_each_episode_its_nearest_sample(start, cli, monkeypatch):
    monkeypatch.setattr(recovery, "HEARTBEAT_SECONDS", 0.1)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    FakeNvml(monkeypatch.setattr, cards=2)
    with start() as run:
        for reward in (1, math.inf, -2.5):
            run.episode(reward, group='"a"\n')
            time.sleep(1.6)
    cli("export", run.directory, "-o", "history.json")
    exported = json.loads(Path("history.json").read_text(), parse_constant=pytest.fail)
    episodes, times = exported["episodes"], column(run, "time", "system")
    assert (episodes["reward"], episodes["length"]) == ([1, None, -2.5], [None] * 3)
    assert episodes["group"] == ['"a"\n'] * 3
    nearest = [min(times, key=lambda sample: abs(sample - when)) for when in episodes["time"]]
    assert episodes["sample_time"] == nearest
    assert len(set(nearest)) > 1
    assert episodes["gpu1_power_watts"] == [695.194] * 3
    assert exported["run"]["state"] == "finished"


def test_a_run_that_was_never_scraped_fills_the_dashboard(start, cli, services):
    with start("offline", labels={"seed": 1}, window=99, total_steps=10**6) as run:
        began = time.monotonic()
        for tick in range(1, 321):
            time.sleep(max(began + tick / 20 - time.monotonic(), 0))
            run.step(50)
            run.episodes([-200, -100, 30], [10] * 3)
            run.log(loss=2)
    cli("export", run.directory, "--format", "openmetrics", "-o", "run.om")
    promtool("tsdb", "create-blocks-from", "openmetrics", "run.om", services.folder / "data")
    times = column(run, "time", "system")
    viewer = Viewer(services.prometheus(), "run", "11s", at=times[3] + 0.01)
    assert viewer.value("Reward over time", "mean of recent episodes") == pytest.approx(-90)
    mean = statistics.mean(column(run, "reward"))
    assert viewer.value("Reward over time", "mean in the interval") == pytest.approx(mean)
    assert viewer.value("Step rate") == pytest.approx(1000, rel=0.05)
    assert viewer.value("$name", "smoothed") == pytest.approx(2)
    allowed = ("GPU", "Checkpoint", "Restarts", "Phase", "Disk")
    assert [panel for panel, _ in viewer.empty() if not panel.startswith(allowed)] == []
    viewer.at["time"] = times[-1] + 1
    assert (viewer.value("Steps"), viewer.value("State")) == (16_000, 2)


def test_watch_follows_another_process_until_it_exits(script):
    commit = "git -c user.name=test -c user.email=test commit -q --allow-empty -m test"
    revision = subprocess.getoutput(f"git init -q && {commit} && git rev-parse HEAD")
    training = script("say('ready'), input(); held = b'x' * (300 << 20); input()")
    training.line()
    command = [shutil.which("rl-exporter", path=Path(sys.executable).parent), "watch"]
    options = [str(training.pid), "--memory-limit", "3.4e8"]
    with subprocess.Popen([*command, *options], stdout=-1, stderr=-1, text=True) as watcher:
        try:
            url = watcher.stdout.readline().split()[1]
            assert eventually(lambda: Scrape(url)("rl_process_tree_memory_bytes")) < 100 << 20
            training.tell()
            assert f"(pid {training.pid})" in watcher.stderr.readline()
            eventually(lambda: Scrape(url)("rl_process_tree_memory_bytes") > 300 << 20, 60)
        finally:
            training.kill()
        assert watcher.wait(20) == 0
    (attempt,) = run_json(only_folder("script0"))["attempts"]
    assert (attempt["state"], attempt["git_revision"]) == ("finished", revision)
