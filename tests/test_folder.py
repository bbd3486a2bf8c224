import argparse
import dataclasses
import json
import math
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from disks import with_own_disks, with_own_mounts
from helpers import (
    Scrape,
    column,
    eventually,
    only_folder,
    rows,
    run_json,
    spools,
    warnings,
)

from rl_exporter.folder import recovery, tables
from rl_exporter.spool import board
from rl_exporter.spool.store import Spool

KILLED = """
    run = start_exporter("test")
    for reward in range(10_000):
        run.step(2)
        run.episode(reward, 2)
        run.log(loss=reward)
    die()
"""


def test_a_finished_folder(start):
    @dataclasses.dataclass
    class Config:
        lr: float = 0.001
        api_key: str = "hunter2"
        nested: object = None

    nested = argparse.Namespace(layers=np.array([1, 2]), clip=math.inf, gamma=np.float64(0.5))
    with start(labels={"seed": 1}, config=Config(nested=nested), total_steps=100) as run:
        run.step(25)
        run.episode(-1.5, 25)
        scrape = Scrape(run)
    assert {s.labels["name"]: s.value for s in scrape.all("rl_config")} == {
        "lr": 0.001,
        "nested.gamma": 0.5,
    }
    assert "hunter2" not in scrape.text
    assert run.directory == only_folder("test")
    manifest = run_json(run)
    assert (manifest["format"], manifest["labels"]) == (1, {"seed": "1"})
    assert manifest["device"] == "cpu"
    assert manifest["config"]["nested"] == {"layers": [1, 2], "clip": "inf", "gamma": 0.5}
    assert [(a["state"], a["step"]) for a in manifest["attempts"]] == [("finished", 25)]
    assert ",".join(rows(run)[0]) == "time,attempt,step,episode,group,reward,length,duration"
    assert (run.directory / "values.csv").read_text() == "time,attempt,step,name,value\n"
    assert abs(column(run, "time")[0] - time.time()) < 60
    assert column(run, "memory_used_bytes", "system")[-1] > 0
    log = (run.directory / "log.txt").read_text()
    assert "step 25 (25%) | episode 1 | reward -1.5 | mean -1.5" in log
    assert not spools()


def test_git_revision_and_name_come_from_the_script(script):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Start"], check=True)
    head = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    done = script("start_exporter(); say('torch' in sys.modules)").finish()
    assert (done.out, done.err) == ("False\n", "")
    assert run_json(only_folder("script0"))["git_revision"] == head


def test_the_summary_line_is_printed_and_logged(start, capfd):
    run = start(print_every=0.2, total_steps=10**6)
    pattern = r"step [\d,]+ \(0%\) \| episode \d+ \| reward 3 \| mean 3 \| .*steps/s.*RAM.* left"

    def logged():
        run.step()
        run.episode(3)
        log = run.directory / "log.txt"
        return log.exists() and re.search(pattern, log.read_text())

    eventually(logged)
    run.close()
    printed = capfd.readouterr().err
    assert run.url in printed
    assert "finished: step" in printed


def test_a_warning_is_logged_without_waiting_for_the_next_write(start, monkeypatch):
    monkeypatch.setattr("rl_exporter.outputs.folder._WRITE_SECONDS", 3600)
    run = start()
    log = run.directory / "log.txt"
    eventually(log.exists)
    run._exporter.health.warn("memory is at 99%")
    eventually(lambda: "memory is at 99%" in log.read_text())


def test_kill_9_then_resume_writes_every_record_once(script, start):
    script(KILLED).finish(-9)
    run = start(resume=True)
    assert column(run, "reward") == column(run, "value", "values") == list(range(10_000))
    assert column(run, "step") == list(range(2, 20_001, 2))
    run.step(5)
    run.episode(1)
    scrape = Scrape(run)
    assert (scrape("rl_steps_total"), scrape("rl_global_step")) == (5, 20_005)
    assert scrape("rl_episodes_total") == 1
    run.close()
    last = rows(run)[-1]
    assert (last["attempt"], last["step"], last["episode"]) == ("2", "20005", "10001")
    assert [a["state"] for a in run_json(run)["attempts"]] == ["killed", "finished"]
    assert not spools()


@pytest.mark.parametrize("moment", ["torn", "before the commit", "after the commit"])
def test_a_kill_in_the_middle_of_writing(script, start, moment):
    source = """
        from rl_exporter.spool.journal import Journal
        run = start_exporter("test")
        commit = Journal.commit
        def dying(self, entry):
            if sys.argv[1] == "torn":
                os.truncate(run.directory / "episodes.csv", entry.sizes[0] - 7)
            if sys.argv[1] == "after the commit":
                commit(self, entry)
            die()
        Journal.commit = dying
        run.episodes(range(20_000))
        time.sleep(60)
    """
    script(source, moment).finish(-9)
    assert column(start(resume=True), "reward") == list(range(20_000))


def test_any_later_run_finishes_and_removes_a_dead_spool(script, start):
    script(KILLED).finish(-9)
    script("start_exporter('deleted'); die()").finish(-9)
    shutil.rmtree("runs/deleted")
    start("other")
    eventually(lambda: len(spools()) == 1)
    assert len(rows(only_folder("test"))) == 10_000


def test_the_spool_of_a_moved_folder_is_kept_for_a_day(script, start):
    script(KILLED).finish(-9)
    (spool,) = spools()
    Path("runs").rename("moved")
    recovery.sweep()
    assert spool.exists()
    shutil.copytree(spool, stale := spool.with_name("spool-stale"))
    os.utime(stale, (0, 0))
    recovery.sweep()
    assert spools() == [spool]
    assert len(rows(start(resume=True, directory="moved"))) == 10_000


def test_a_moved_folder_keeps_its_spool_when_another_run_takes_its_place(script, start):
    script(KILLED).finish(-9)
    run_id = only_folder().name
    Path("runs").rename("moved")
    start(run_id=run_id).close()
    recovery.sweep()
    assert len(rows(start(resume=True, directory="moved"))) == 10_000


def test_an_old_spool_stays_while_its_folder_cannot_be_written(script, start):
    script(KILLED).finish(-9)
    (spool,) = spools()
    os.utime(spool, (time.time() - 3 * 24 * 3600,) * 2)
    script("""
        import resource
        from rl_exporter.folder import recovery
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        recovery.sweep()
    """).finish()
    assert len(rows(start(resume=True))) == 10_000


def test_resume_without_the_spool_mends_the_torn_row(script, start, monkeypatch):
    script("""
        run = start_exporter("test")
        run.step(40)
        run.episodes([1, 2], group="two\\nlines")
        while (run.directory / "episodes.csv").read_text().count("lines") < 2:
            time.sleep(0.05)
        die()
    """).finish(-9)
    shutil.rmtree(spools()[0])
    with (only_folder() / "episodes.csv").open("a") as file:
        file.write('1800000000.000,1,41,3,"two\n')
    monkeypatch.setattr(recovery, "SILENCE_SECONDS", 1)
    with start(resume=True) as run:
        run.episode(3)
    assert [(r["step"], r["episode"]) for r in rows(run)] == [("40", "1"), ("40", "2"), ("40", "3")]


def test_a_journal_older_than_the_files_doubles_nothing(script, start):
    process = script("""
        run = start_exporter("test")
        say(run.directory), input()
        run.episodes([1, 2, 3])
        input()
    """)
    folder = process.line()
    (spool,) = spools()
    shared = Spool(spool).board
    journal = shared.journal
    stale = bytes(journal)
    process.tell()
    eventually(lambda: len(rows(folder)) == 3)
    process.kill()
    process.wait()
    journal[:] = memoryview(stale).cast("d")  # as a power cut may leave it
    shared.header[board.CLOCK_OFFSET] -= 3600
    assert column(start(resume=True), "reward") == [1, 2, 3]


@pytest.mark.parametrize("spool_in_sight", [True, False])
def test_resuming_a_live_run_is_an_error(script, start, spool_in_sight):
    process = script("say(start_exporter('test').directory); input()")
    folder = Path(process.line())
    if not spool_in_sight:  # as from another host
        eventually(lambda: run_json(folder)["device"])
        manifest = run_json(folder)
        manifest["attempts"][0]["spool"] = "/nowhere"
        (folder / "run.json").write_text(json.dumps(manifest))
    with pytest.raises(RuntimeError, match=f"still running, as process {process.pid}"):
        start(resume=True)
    process.finish(1)


def test_resume_takes_the_newest_run_with_the_same_labels(start):
    folders = []
    for seed in (1, 1, 2):
        with start(labels={"seed": seed}) as run:
            folders.append(run.directory)
    assert start(labels={"seed": 1}, resume=True).directory == folders[1]
    assert start(labels={"seed": 3}, resume=True).directory not in folders


def test_run_ids(start):
    start(run_id="job-7").close()
    with pytest.raises(FileExistsError, match="resume=True"):
        start(run_id="job-7")
    with pytest.raises(ValueError, match="labels differ"):
        start(run_id="job-7", resume=True, labels={"seed": 1})
    assert len(run_json(start(run_id="job-7", resume=True))["attempts"]) == 2


@pytest.mark.parametrize(("text", "cause"), [("{", "damaged"), ('{"format": 99}', "format 99")])
def test_a_manifest_that_cannot_be_read_is_never_a_fresh_start(run, start, text, cause):
    run.close()
    (run.directory / "run.json").write_text(text)
    with pytest.raises(ValueError, match=rf"run\.json .*{cause}"):
        start(resume=True)


def test_an_older_damaged_run_does_not_block_a_resume_and_a_changed_config_warns(start, caplog):
    (old := start()).close()
    (old.directory / "run.json").write_text("")
    time.sleep(0.05)
    (new := start(config={"lr": 1, "gamma": 1})).close()
    assert start(resume=True, config={"lr": 2, "gamma": 1}).directory == new.directory
    assert warnings(caplog) == ["rl-exporter: the run resumes with another config: lr"]


def test_neither_a_copy_nor_an_edit_costs_a_killed_run_its_records(script, start):
    script(KILLED).finish(-9)
    recovery.catch_up(shutil.copytree(only_folder(), Path("backup").absolute()))
    path = only_folder() / "episodes.csv"
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert column(start(resume=True), "reward") == list(range(10_000))


def test_a_suspended_attempt_that_was_resumed_elsewhere_writes_no_more(script, start, monkeypatch):
    process = script("""
        from rl_exporter.folder import recovery
        recovery.SILENCE_SECONDS = 1
        run = start_exporter("test")
        time.sleep(1), say("ready"), input()
        run.episodes([1, 2])
    """)
    process.line()
    process.send_signal(signal.SIGSTOP)
    (spool,) = spools()
    spool.chmod(0o755)  # out of sight, as on another host
    monkeypatch.setattr(recovery, "SILENCE_SECONDS", 1)
    with start(resume=True) as run:
        run.episode(3)
    spool.chmod(0o700)
    process.send_signal(signal.SIGCONT)
    process.tell()
    assert "resumed elsewhere" in process.finish().err
    assert [attempt["state"] for attempt in run_json(run)["attempts"]] == ["killed", "finished"]
    recovery.sweep()
    assert (column(run, "reward"), column(run.directory / "late/attempt-1", "reward")) == (
        [3],
        [1, 2],
    )
    assert not spools()


def test_a_run_outlives_a_cleaned_temporary_folder(run):
    shutil.rmtree(spools()[0])
    run.episodes(range(2000))
    run.close()
    assert column(run, "reward") == list(range(2000))


def test_a_disk_that_fills_and_recovers(script):
    process = script("""
        import resource
        run = start_exporter("test")
        say(run.url)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, resource.RLIM_INFINITY))
        for reward in range(30_000):
            run.episode(reward)
        input()
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        input()
    """)
    url = process.line()
    eventually(lambda: (Scrape(url)("rl_exporter_errors_total") or 0) >= 2)
    assert Scrape(url)("rl_episodes_total") == 30_000
    process.tell()
    eventually(lambda: (only_folder() / "episodes.csv").read_text().endswith("29999.0,,\n"))
    process.tell()
    assert process.finish().err.count("\n") == 1
    assert column(only_folder(), "reward") == list(range(30_000))


def test_a_write_that_hangs_and_recovers(run, caplog):
    run.episode(0)
    eventually(lambda: rows(run))
    path = run.directory / "episodes.csv"
    path.rename("aside")
    os.mkfifo(path)  # opening it blocks
    os.link(path, "pipe")
    for reward in range(1, 40):
        run.episode(reward)
        assert Scrape(run)("rl_episodes_total") == reward + 1
        time.sleep(0.1)
    Path("aside").rename(path)
    os.close(os.open("pipe", os.O_RDWR))
    eventually(lambda: len(rows(run)) == 40)
    assert column(run, "reward") == list(range(40))
    assert len(warnings(caplog)) == 1


def test_training_and_scrapes_go_on_while_the_run_folder_s_disk_is_frozen(script):
    os.mkdir("runs")
    disk = with_own_disks(("runs", "16m")) or pytest.skip("needs root and loop devices")
    source = """
        from disks import frozen
        from helpers import Scrape, column
        run = start_exporter("test")
        with frozen("runs", 10) as freezer:
            for reward in range(30):
                run.episode(reward)
                assert Scrape(run)("rl_episodes_total") == reward + 1
                time.sleep(0.1)
            assert freezer.poll() is None and len(column(run, "reward")) < 30
        run.close()
        assert column(run, "reward") == list(range(30))
    """
    script(source, before=disk).finish()


def test_exit_does_not_wait_for_a_hung_disk_and_loses_nothing(script, start):
    done = script("""
        run = start_exporter("test")
        (run.directory / "episodes.csv").rename("aside")
        os.mkfifo(run.directory / "episodes.csv")
        run.episodes([1, 2])
    """).finish()
    assert "not fully written" in done.err
    Path("aside").rename(only_folder() / "episodes.csv")
    run = start(resume=True)
    assert column(run, "reward") == [1, 2]
    assert run_json(run)["attempts"][0]["state"] == "finished"


def test_a_full_temporary_disk_loses_nothing(script):
    namespace = with_own_mounts((os.environ["TMPDIR"], "2m"), ("/dev/shm", "64m"))
    source = """
        import contextlib
        run = start_exporter("test")
        with contextlib.suppress(OSError), open(os.environ["TMPDIR"] + "/hog", "wb") as hog:
            hog.write(bytes(3_000_000))
        for reward in range(100_000):
            run.episode(reward)
    """
    assert script(source, before=namespace).finish().err == ""
    assert column(only_folder(), "reward") == list(range(100_000))


def test_a_spool_folder_that_others_can_enter_is_refused(start):
    (Path(os.environ["TMPDIR"]) / f"rl-exporter-{os.getuid()}").mkdir(mode=0o755)
    with pytest.raises(PermissionError, match="not private"):
        start()


def test_the_system_header_is_fixed():
    assert ",".join(tables.SYSTEM.columns) == (
        "time,attempt,step,host_step,steps_total,updates_total,steps_per_second,"
        "updates_per_second,workers,cpu_utilization_ratio,cpu_limit_cores,"
        "process_tree_cpu_seconds_total,memory_used_bytes,memory_limit_bytes,"
        "process_tree_memory_bytes,host_memory_used_bytes,host_memory_total_bytes,"
        "swap_used_bytes,swap_total_bytes,disk_free_bytes,gpu,uuid,gpu_utilization_ratio,"
        "gpu_memory_bandwidth_ratio,gpu_memory_used_bytes,gpu_memory_total_bytes,"
        "gpu_temperature_celsius,gpu_fan_speed_ratio,gpu_power_watts,gpu_power_limit_watts,"
        "gpu_energy_joules_total"
    )


def test_close_waits_for_a_slow_disk_within_a_large_batch(run, monkeypatch, caplog):
    append = tables.append_whole
    monkeypatch.setattr(tables, "append_whole", lambda *given: time.sleep(0.15) or append(*given))
    monkeypatch.setattr("rl_exporter.outputs.folder._PATIENCE_SECONDS", 2)
    run.episodes(range(8000))
    run.close()
    assert (len(rows(run)), warnings(caplog)) == (8000, [])
