"""Real torchrun jobs on one host."""

import subprocess
import sys
from pathlib import Path

import pytest
from conftest import PRELUDE, TESTS
from helpers import ROOT, column, only_folder, run_json, samples_in
from services import free_port

torch = pytest.importorskip("torch")


def torchrun(ranks, program, *arguments, launch=()):
    if not isinstance(program, Path):
        Path("train.py").write_text(PRELUDE + program.replace("\n        ", "\n"))
        program = "train.py"
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += [f"--master-port={free_port()}", *launch, program, *arguments]
    return subprocess.Popen(list(map(str, command)), stdout=-1, stderr=-1, text=True)


def output(job):
    out, err = job.communicate(timeout=240)
    assert job.returncode == 0, err
    return out


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def test_ranks_start_and_finish_in_any_order():
    program = """
        rank = int(os.environ["RANK"])
        while rank != 1 and not os.path.exists(f"done{(rank + 2) % 3}"):
            time.sleep(0.05)
        with start_exporter("test") as run:
            run.step(10), run.episode(rank)
            os.write(1, f"{run.url}\\n".encode())
        open(f"done{rank}", "w")
    """
    urls = output(torchrun(3, program)).split()
    assert len(urls) == 3 * len(set(urls)) == 3
    assert (column(only_folder(), "reward"), column(only_folder(), "step")) == (
        [1, 2, 0],
        [10, 20, 30],
    )
    assert [attempt["state"] for attempt in run_json(only_folder())["attempts"]] == ["finished"]


def test_separate_jobs_runs_and_children_are_never_merged():
    program = """
        import subprocess
        for _ in range(2):
            run = start_exporter("same")
            run.episode(1)
        if os.environ["RANK"] == "0":
            child = "import rl_exporter; rl_exporter.start_exporter('same').episode(2)"
            subprocess.run([sys.executable, "-c", child], check=True)
    """
    for job in [torchrun(2, program), torchrun(2, Path("train.py"))]:
        output(job)
    rewards = sorted(column(folder, "reward") for folder in Path("runs/same").iterdir())
    assert rewards == [[1, 1]] * 4 + [[2]] * 2


@pytest.mark.parametrize("options", ["resume=True", "port=port, labels={'turn': turn}"])
def test_a_second_run_waits_for_the_slowest_rank_to_leave_the_first(options):
    program = f"""
        port = {free_port()}
        for turn in range(2):
            with start_exporter("turns", {options}) as run:
                run.episode(turn)
                time.sleep(1 + 2 * int(os.environ["RANK"]))
    """
    output(torchrun(2, program))
    rewards = [r for folder in Path("runs/turns").glob("2*") for r in column(folder, "reward")]
    assert sorted(rewards) == [0, 0, 1, 1]


def test_an_agent_that_shares_no_store(monkeypatch):
    monkeypatch.setenv("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "1")
    program = """
        import torch.distributed as distributed
        start_exporter().episode(1)
        distributed.init_process_group("gloo"), distributed.barrier()
        assert os.environ["TORCHELASTIC_USE_AGENT_STORE"] == "False"
    """
    output(torchrun(2, program, launch=["--standalone", "--local-addr=127.0.0.1"]))
    assert column(only_folder(), "reward") == [1, 1]


def test_a_failure_on_one_rank_raises_on_all_and_costs_no_checkpoint():
    program = """
        import resource, torch, torch.distributed as distributed
        from rl_exporter import CheckpointError
        distributed.init_process_group("gloo")
        rank = distributed.get_rank()
        rank or distributed.barrier()  # so that rank 1 runs the exporter
        run = start_exporter(window=1)
        rank and distributed.barrier()
        state, failed = {}, []
        checkpoints = run.checkpoints({"state": state}, keep=1)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, resource.RLIM_INFINITY))
        for turn in range(6):
            state["data"] = torch.full((1_000_000 if (rank, turn) == (1, 1) else 1,), turn)
            run.episode(turn)
            try:
                checkpoints.save()
            except CheckpointError:
                failed.append(turn)
        state.clear(), checkpoints.restore()
        assert (failed, state["data"].item()) == ([2], 5), (failed, state)
    """
    output(torchrun(2, program))
    assert max(only_folder().glob("checkpoints/*.pt")).name.endswith("reward=5.rank1.pt")


def test_the_sample_in_the_docs():
    Path("sample.py").write_text(samples_in(ROOT / "docs/clusters.md")[0])
    output(torchrun(2, Path("sample.py")))
    assert run_json(only_folder())["attempts"][0]["step"] == 12_800


def test_only_one_rank_calls_it():
    output(torchrun(2, "if os.environ['RANK'] == '0': start_exporter().episode(1)"))
    assert column(only_folder(), "reward") == [1]


def test_an_elastic_restart_resumes_exactly(tmp_path, monkeypatch):
    ddp = TESTS / "programs/ddp.py"
    whole = tmp_path / "whole"
    whole.mkdir()
    with monkeypatch.context() as patch:
        patch.chdir(whole)
        reference = torchrun(2, ddp)
    output(torchrun(2, ddp, "--kill", 1, 12, "--pause", 0.1, launch=["--max-restarts=1"]))
    output(reference)
    for name in ("result-0", "result-1"):
        assert Path(name).read_text() == (whole / name).read_text()
    assert Path("result-0").read_text() != Path("result-1").read_text()
    first, second = run_json(only_folder())["attempts"]
    assert (first["state"] != "finished", second["state"]) == (True, "finished")
    assert (second["step"], second["host_episodes"]) == (400, 60)
    assert second["restores"][0]["step"] >= 100
    own = torch.load(next(only_folder().glob("checkpoints/*.rank1.pt")))["objects"]
    assert own.keys() == {"noise", "loop"}
