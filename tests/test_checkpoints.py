import collections
import random
import shutil
import subprocess
import sys
import threading
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import Scrape, column, eventually, only_folder, rows, run_json, warnings

from rl_exporter import CheckpointError

torch = pytest.importorskip("torch")
nn = torch.nn

Transition = collections.namedtuple("Transition", "observation action")


def network(width=4):
    return nn.Sequential(nn.Linear(3, width), nn.BatchNorm1d(width), nn.Linear(width, 1))


def trained(width=4, device="cpu"):
    model = network(width).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(5, 3, device=device)).sum().backward()
    optimizer.step()
    return {"model": model, "optimizer": optimizer}


def same(left, right):
    torch.testing.assert_close(left, right, rtol=0, atol=0, check_device=False)
    return True


def files(run):
    return sorted(path.name for path in (run.directory / "checkpoints").iterdir())


def numbers(run):
    return [
        name.partition("_step")[0].replace("attempt=", "").replace("_save=000", ".")
        for name in files(run)
    ]


def save(checkpoints):
    path = checkpoints.save()
    checkpoints.wait()
    return path


@pytest.fixture(params=["staged", "direct"])
def either_way(request, monkeypatch):
    if request.param == "direct":
        monkeypatch.setattr("rl_exporter.checkpoints.link.Link.spare_bytes", lambda self: -1)


def test_every_kind_of_value_comes_back(run, either_way):
    frozen = np.arange(3)
    frozen.flags.writeable = False
    values = {
        "plain": [None, True, 2**100, -1.5, 2j, "text", b"", b"\xff\0", (1, [2])],
        "numpy": [np.float32(0.1), np.float64(0.1), np.int8(-3), np.bool_(True), np.str_("a")],
        "date": np.datetime64("2020-01-02"),
        "arrays": [np.arange(6).reshape(2, 3).T, np.arange(4)[::-1], frozen, np.array(1.5)],
        "odd arrays": [np.array(["a", "bc"]), np.ones(2, ">f4"), np.zeros(2, "i2,f8"), np.ones(0)],
        "deque": collections.deque([Transition(np.ones(2), 1)], maxlen=5),
        "sets": [{1, 2}, frozenset({(1, 2)})],
        "table": {(0, 1): 0.5, 3: 1.0},
        "counter": collections.Counter(a=2),
        "path": Path("a/b"),
        "tensors": [torch.ones(2, dtype=torch.bfloat16), torch.arange(9.0)[2:4], torch.eye(2).T],
        "torch": [torch.float16, torch.device("cpu"), torch.Size([1])],
    }
    expected = repr(values)
    checkpoints = run.checkpoints({"values": values})
    path = save(checkpoints)
    values.clear()
    assert checkpoints.restore()
    assert repr(values) == expected

    opened = (
        "import sys, torch; print(torch.load(sys.argv[1], weights_only=True)['format'],"
        " 'rl_exporter' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", opened, path]) == b"1 False\n"


def test_objects_are_restored_in_place(run, either_way):
    def build():
        state = trained()
        state["scheduler"] = torch.optim.lr_scheduler.MultiStepLR(state["optimizer"], [1, 5])
        state["scaler"] = torch.amp.GradScaler("cpu", init_scale=random.random())
        state["log alpha"] = nn.Parameter(torch.randn(()))
        state["normalizer"] = {"mean": np.random.rand(3), "count": random.random()}
        state["recent"] = collections.deque([random.random()], maxlen=3)
        return state

    first, second = build(), build()
    first["optimizer"].step()
    first["scheduler"].step()
    save(run.checkpoints(first))
    mean = second["normalizer"]["mean"]
    assert run.checkpoints(second).restore()
    for name in ("model", "scaler"):
        assert same(second[name].state_dict(), first[name].state_dict())
    assert same(second["optimizer"].state_dict()["state"], first["optimizer"].state_dict()["state"])
    assert second["scheduler"].state_dict() == first["scheduler"].state_dict()
    for name in ("log alpha", "normalizer", "recent"):
        assert same(second[name], first[name])
    assert second["normalizer"]["mean"] is mean


def test_a_deque_of_transitions_is_saved_as_columns(run, either_way):
    frames = [np.full((84, 84), index, np.uint8) for index in range(10)]
    replay = collections.deque(maxlen=3000)
    for index in range(3000):
        seen = {"small": np.full(2, index, np.float32), "frames": (frames[index % 10], frames[0])}
        action = [torch.tensor([index]), None, np.int64(index), np.array(0.5), 1.5][index % 5]
        replay.append(Transition(seen, action) if index % 7 else (index, "text"))
    expected = repr(list(replay)[:100] + list(replay)[-100:])
    checkpoints = run.checkpoints({"replay": replay})
    with zipfile.ZipFile(path := save(checkpoints)) as archive:
        assert len(archive.namelist()) < 40
    assert path.stat().st_size < 400_000
    replay.clear()
    checkpoints.restore()
    assert (len(replay), repr(list(replay)[:100] + list(replay)[-100:])) == (3000, expected)
    assert replay[1].observation["frames"][0] is replay[11].observation["frames"][0]
    replay[2000] = Transition(object(), 1)
    with pytest.raises(CheckpointError, match=r"replay\[2000\]\[0\]"):
        checkpoints.save()


def test_aliases_are_parted_and_trained_tensors_stay_in_place(run):
    def build():
        model, weight = nn.Linear(1, 1), torch.zeros(1, requires_grad=True)
        table = collections.defaultdict(lambda: collections.defaultdict(float))
        held = {"best": model.state_dict(), "mean": torch.tensor(0), "pair": (weight, 1)}
        return {"held": held, "model": model, "weights": [weight], "table": table}

    first, second = build(), build()
    first["held"] |= {"best": {"weight": torch.ones(1, 1), "bias": torch.ones(1)}}
    first["held"]["mean"] = torch.tensor(0.75)
    first["table"][1][2] = 3
    with torch.no_grad():
        first["weights"][0] += 5
    save(run.checkpoints(first))
    weight = second["weights"][0]
    run.checkpoints(second).restore()
    assert same(second["model"].state_dict(), first["model"].state_dict())
    assert same(second["held"], first["held"])
    assert second["weights"][0] is second["held"]["pair"][0] is weight
    assert (weight.item(), second["table"][1][2], second["table"][1]["unseen"]) == (5, 3, 0)


@pytest.mark.parametrize("count", [2, 64])
def test_the_parameters_and_tables_in_a_list_are_restored_in_place(run, count):
    def build(fill):
        return {
            "target": [nn.Parameter(torch.full((1,), fill), False) for _ in range(count)],
            "layers": [{"b": torch.full((1,), fill, requires_grad=True)} for _ in range(count)],
            "tables": [collections.defaultdict(float, {0: fill}) for _ in range(count)],
        }

    def parts(objects):
        return objects["target"][-1], objects["layers"][-1]["b"], objects["tables"][-1]

    save(run.checkpoints(build(7.0)))
    held = parts(fresh := build(0.0))
    run.checkpoints(fresh).restore()
    assert [part[0] for part in held] == [7] * 3
    assert list(map(id, parts(fresh))) == list(map(id, held))


def test_a_list_s_aliases_are_parted(run):
    frames, weight = np.zeros(3), np.zeros(1)
    saved = {
        "stacks": [np.array([1.0, 2]), np.array([3.0, 4])],
        "repeats": [{"a": np.array([5.0])}, {"a": np.array([6.0])}],
        "best": [np.array([7.0])],
        "weight": np.array([8.0]),
        "hidden": [{"h": np.array([9.0]), "info": {}}],
        "tables": [{"r": 1}, {"r": 2}],
    }
    fresh = {"stacks": [frames[:2], frames[1:]], "repeats": [{"a": np.zeros(1)}] * 2}
    table, constant = collections.defaultdict(float), np.zeros(1)
    fresh |= {"best": [weight], "weight": weight, "tables": [table, table]}
    fresh["hidden"] = [{"h": constant, "info": table.copy()}]
    save(run.checkpoints(saved))
    run.checkpoints(fresh).restore()
    assert same(fresh, saved)
    assert constant == 0


KINDS = {
    "parameter": (lambda n: nn.Parameter(torch.tensor([n + 0.0])), lambda it: it.item()),
    "generator": (np.random.default_rng, lambda it: it.bit_generator.state),
    "holder": (lambda n: {"rng": random.Random(0), "n": n}, lambda it: it["n"]),
    "table": (lambda n: collections.defaultdict(float, n=n), lambda it: (it["n"], it["new"])),
}
PLACES = {
    "a list": lambda own, other: {"it": [own, other]},
    "a dict": lambda own, other: {"it": {"own": own, "other": other}},
    "a list before it": lambda own, other: {"it": {"other": [(0, other)], "own": own}},
    "a tuple before it": lambda own, other: {"it": {"other": (0, other), "own": own}},
    "a dict before it": lambda own, other: {"it": {"other": other}, "own": own},
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("place", PLACES)
def test_one_object_that_was_two_when_saved_becomes_two(run, kind, place):
    make, read = KINDS[kind]
    save(run.checkpoints(PLACES[place](make(1), make(2))))
    objects = PLACES[place](own := make(0), own)
    run.checkpoints(objects).restore()
    other = objects["it"][1 if place == "a list" else "other"]
    other = other[0] if type(other) is list else other
    other = other[1] if type(other) is tuple else other
    assert (read(own), read(other), type(other)) == (read(make(1)), read(make(2)), type(own))


@pytest.mark.parametrize(
    "entry",
    [float("nan"), np.array([np.nan]), torch.tensor([np.nan]), torch.eye(2).to_sparse(), "text"],
)
def test_a_shared_table_stays_shared_whatever_it_holds(run, entry):
    save(run.checkpoints({"it": dict.fromkeys("ab", {"entry": entry})}))  # noqa: RUF024
    fresh = dict.fromkeys("ab", table := {})
    run.checkpoints({"it": fresh}).restore()
    assert fresh["a"] is fresh["b"] is table
    assert list(table) == ["entry"]


def test_what_a_list_holds_twice_stays_shared(run):
    def build(seed):
        table = collections.defaultdict(lambda: np.zeros(2))
        table["start"] += seed
        shared = np.random.default_rng(seed), nn.Parameter(torch.full((1,), float(seed))), table
        return {name: [item] * 3 for name, item in zip("rwq", shared, strict=True)}

    save(run.checkpoints(saved := build(1)))
    fresh = build(2)
    held = [id(item) for items in fresh.values() for item in items]
    run.checkpoints(fresh).restore()
    assert [id(item) for items in fresh.values() for item in items] == held
    assert [rng.random() for rng in fresh["r"]] == [rng.random() for rng in saved["r"]]
    assert (fresh["w"][2].item(), fresh["q"][2]["start"].tolist()) == (1, [1, 1])


@pytest.mark.parametrize("count", [2, 200])
@pytest.mark.parametrize(
    ("wrap", "key"),
    [
        (lambda table: {"epsilon": 1.0, "q": table}, "q"),
        (lambda table: collections.OrderedDict(q=table), "q"),
        (lambda table: [table], 0),
        (lambda table: ("name", table), 1),
    ],
)
@pytest.mark.parametrize("aliased", [False, True])
def test_a_table_inside_a_list_s_item_keeps_its_default(run, count, wrap, key, aliased):
    saved = [wrap(collections.defaultdict(float, {"seen": n + 1.0})) for n in range(count)]
    save(run.checkpoints({"agents": saved}))
    tables = [collections.defaultdict(float) for _ in range(count)]
    fresh = [wrap(tables[0] if aliased else table) for table in tables]
    run.checkpoints({"agents": fresh}).restore()
    assert (fresh, type(fresh[-1])) == (saved, type(saved[-1]))
    assert fresh[0][key] is tables[0]
    assert fresh[-1][key]["unseen"] == 0


def test_the_next_draws_match(run):
    own = {
        "pcg": np.random.default_rng(1),
        "twister": np.random.Generator(np.random.MT19937(2)),
        "legacy": np.random.RandomState(3),
        "python": random.Random(4),
        "nested": {"workers": [np.random.default_rng(5)]},
        "torch": torch.Generator().manual_seed(6),
    }
    sources = [*list(own.values())[:4], own["nested"]["workers"][0], random, np.random]

    def draw():
        tensors = torch.rand(1), torch.rand(1, generator=own["torch"])
        return [source.random() for source in sources], [tensor.item() for tensor in tensors]

    checkpoints = run.checkpoints(own)
    draw()
    checkpoints.save()
    expected = draw()
    checkpoints.restore()
    assert draw() == expected


def test_a_save_is_of_the_moment_of_the_call(run):
    weights = torch.zeros(5_000_000)
    checkpoints = run.checkpoints({"weights": weights, "view": {"part": weights[:10]}})
    for value in (1, 2):
        weights.fill_(value)
        path = checkpoints.save()
        weights.fill_(-1)
        checkpoints.wait()
        assert torch.load(path)["objects"]["weights"].unique().tolist() == [value]


def test_a_view_does_not_drag_its_storage_along(run, either_way):
    path = save(run.checkpoints({"part": torch.zeros(1_000_000)[:10]}))
    assert path.stat().st_size < 100_000


@pytest.mark.parametrize(
    "value",
    [object(), np.array([None]), lambda: 1, {object(): 1}, 2**3000, threading.Lock()],
    ids=lambda value: type(value).__name__,
)
def test_what_could_not_be_loaded_is_refused_by_its_key(run, value):
    checkpoints = run.checkpoints({"buffer": {"items": [1, value]}})
    with pytest.raises(CheckpointError, match=r"buffer\['items'\]\[1\]"):
        checkpoints.save()
    assert Scrape(run)("rl_checkpoint_failures_total") == 1
    assert not (run.directory / "checkpoints").exists()


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("objects", [1]),
        ("objects", {"epoch": 3}),
        ("every_seconds", -1),
        ("every_steps", 0),
        ("every_episodes", 1.5),
        ("keep", 0),
    ],
)
def test_wrong_arguments(run, argument, value):
    with pytest.raises((TypeError, ValueError), match=argument):
        run.checkpoints(**{"objects": {}, argument: value})


WRAPPERS = {
    "plain": lambda model: model,
    "parallel": nn.DataParallel,
    "compiled": lambda model: torch.compile(model, backend="eager"),
    "inner": lambda model: nn.DataParallel(
        nn.Sequential(torch.compile(model[0], backend="eager"), *model[1:])
    ),
}


@pytest.mark.parametrize("saving", WRAPPERS)
def test_model_wrappers_do_not_matter(run, saving):
    source = network()
    path = save(run.checkpoints({"model": WRAPPERS[saving](source)}))
    assert torch.load(path)["objects"]["model"].keys() == source.state_dict().keys()
    for wrap in WRAPPERS.values():
        target = network()
        run.checkpoints({"model": wrap(target)}).restore()
        assert same(target.state_dict(), source.state_dict())


def test_a_layer_that_is_really_called_module_keeps_its_name(run):
    model = nn.ModuleDict({"module": nn.Linear(1, 1)})
    assert "module.weight" in torch.load(save(run.checkpoints({"m": model})))["objects"]["m"]


def test_mismatches_are_named_before_anything_changes(run):
    fits = {"count": 1}
    save(run.checkpoints({"fits": fits, "gone": {}, "stats": {"mean": np.ones(2)}, **trained()}))
    fits["count"] = 2
    state = {"fits": fits, "new": {}, "stats": {"mean": np.ones(3)}, "model": nn.Linear(3, 4)}
    with pytest.raises(CheckpointError, match="nothing was restored") as raised:
        run.checkpoints(state).restore()
    for problem in (
        "gone is only in the checkpoint",
        "new is not in the checkpoint",
        "stats['mean'] has shape (3,), but (2,)",
        "model['weight'] is not in the checkpoint",
    ):
        assert problem in str(raised.value)
    wider = {"fits": fits, "gone": {}, "stats": {}, **trained(width=5)}
    with pytest.raises(
        CheckpointError, match=r"model\['0.weight'\] has shape \(5, 3\), but \(4, 3"
    ):
        run.checkpoints(wider).restore()
    wider["model"] = network()
    with pytest.raises(CheckpointError, match="optimizer's exp_avg 0 has shape"):
        run.checkpoints(wider).restore()
    assert fits["count"] == 2


@pytest.mark.parametrize("damage", ["truncated", "flipped", "empty"])
def test_restore_falls_back_past_damage_and_never_starts_afresh(run, caplog, damage):
    def spoil(path):
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes({"flipped": data, "truncated": data[:-100], "empty": b""}[damage])

    weights = torch.ones(100_000)
    checkpoints = run.checkpoints({"weights": weights})
    older = save(checkpoints)
    weights += 1
    spoil(newer := save(checkpoints))
    assert checkpoints.restore()
    assert weights.unique().tolist() == [1]
    (warning,) = warnings(caplog)
    assert newer.name in warning
    spoil(older)
    with pytest.raises(CheckpointError, match="no checkpoint is good"):
        checkpoints.restore()


def test_the_last_few_and_the_best_are_kept(start):
    run, state = start(window=1), {"reward": None}
    checkpoints = run.checkpoints({"state": state}, keep=2)
    for state["reward"] in (-9, -1e-7, -5, -7, -8):
        run.episode(state["reward"])
        last = save(checkpoints)
    assert numbers(run) == ["1.2", "1.4", "1.5"]
    assert checkpoints.restore("best")
    assert state["reward"] == run.summary().reward_mean == -1e-7
    other = start("other").checkpoints({"state": state})
    assert other.restore(shutil.copy(last, "copy.pt"))
    assert state["reward"] == -8
    with pytest.raises(CheckpointError, match="no checkpoint file"):
        other.restore("missing.pt")


def test_only_checkpoints_that_this_attempt_came_from_are_pruned(start):
    def attempt(saves, restore=False):
        with start(resume=True) as run:
            checkpoints = run.checkpoints({}, keep=2)
            if restore:
                checkpoints.restore()
            for _ in range(saves):
                checkpoints.save()
        return numbers(run)

    assert attempt(2) == ["1.1", "1.2"]
    assert attempt(3) == ["1.1", "1.2", "2.2", "2.3"]
    assert attempt(1, restore=True) == ["1.1", "1.2", "2.3", "3.1"]
    assert attempt(2, restore=True) == ["1.1", "1.2", "4.1", "4.2"]


def test_both_passes_stay_in_the_csv_and_the_run_s_state_goes_back(script, start):
    script("""
        run = start_exporter("test")
        checkpoints = run.checkpoints({}, every_steps=200)
        while run.steps < 260:
            run.step(), run.episode(run.steps), run.log(loss=run.steps)
            if checkpoints.save_if_due():
                checkpoints.wait()
        die()
    """).finish(-9)
    run = start(resume=True)
    assert run.checkpoints({}).restore()
    summary = run.summary()
    assert (summary.steps, summary.episodes, summary.reward_mean) == (200, 200, 150.5)
    assert (summary.groups["train"].reward_best, summary.values["loss"]) == (200, 200)
    assert 100 < summary.smoothed["loss"] < 200
    while run.steps < 300:
        run.step()
        run.episode(0)
    scrape = Scrape(run)
    assert (scrape("rl_global_step"), scrape("rl_steps_total")) == (300, 100)
    run.close()
    passes = [(1, n, n) for n in range(1, 261)] + [(2, n, n) for n in range(201, 301)]
    assert [(int(r["attempt"]), int(r["step"]), int(r["episode"])) for r in rows(run)] == passes
    (restore,) = run_json(run)["attempts"][1]["restores"]
    assert (restore["attempt"], restore["step"]) == (1, 200)


def test_with_no_checkpoint_a_resumed_run_counts_from_zero(start):
    with start() as run:
        run.step(50)
        run.episode(1)
    with start(resume=True) as run:
        assert not run.checkpoints({}).restore()
        run.step()
        run.episode(2)
    assert column(run, "step") == [50, 1]


def test_a_restore_is_no_burst_in_the_rate(start):
    with start() as run:
        run.step(1_000_000)
        run.checkpoints({}).save()
    run = start(resume=True)
    run.checkpoints({}).restore()
    began = time.monotonic()
    while (elapsed := time.monotonic() - began) < 5:
        run.step(1_000_000 + int(100 * elapsed) - run.steps)
        time.sleep(0.01)
    assert Scrape(run)("rl_steps_per_second") == pytest.approx(100, rel=0.15)


def test_schedules(run):
    checkpoints = run.checkpoints({}, every_steps=10, every_episodes=4)
    saved = []
    for step in range(1, 26):
        run.step()
        if step in (11, 12, 13, 14):
            run.episode(1)
        if checkpoints.save_if_due():
            saved.append(step)
            checkpoints.wait()
    assert saved == [10, 14, 20]
    worker = threading.Thread(target=run.step, args=(5,))
    worker.start()
    eventually(checkpoints.save_if_due)

    checkpoints = run.checkpoints({}, every_seconds=1)
    assert not checkpoints.save_if_due()
    eventually(checkpoints.save_if_due)
    checkpoints.wait()
    scrape = Scrape(run)
    assert scrape("rl_checkpoint_last_timestamp_seconds") == pytest.approx(time.time(), abs=30)
    assert (
        scrape("rl_checkpoint_size_bytes")
        == (run.directory / "checkpoints" / files(run)[-1]).stat().st_size
    )
    assert scrape("rl_checkpoint_duration_seconds") > 0
    assert scrape("rl_checkpoint_interval_seconds") == 1


@pytest.mark.parametrize("call", ["save_if_due", "close"])
def test_a_failed_background_write_raises_later_and_costs_no_checkpoint(script, call):
    source = """
        import resource, torch
        from rl_exporter import CheckpointError
        run = start_exporter("test")
        state = {"weights": torch.ones(10)}
        checkpoints = run.checkpoints({"state": state}, keep=1)
        good = checkpoints.save()
        checkpoints.wait()
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, resource.RLIM_INFINITY))
        state["weights"] = torch.ones(1_000_000)
        checkpoints.save()
        try:
            for _ in range(3000):
                run.close() if sys.argv[1] == "close" else checkpoints.save_if_due()
                time.sleep(0.01)
        except CheckpointError as error:
            say(list(good.parent.iterdir()) == [good], run.summary().state, error)
    """
    state = "failed" if call == "close" else "running"
    assert script(source, call).finish().out.startswith(f"True {state} can't write")


def test_a_worker_may_keep_the_checkpoints(script):
    done = script("""
        import multiprocessing
        def learn(run):
            checkpoints = run.checkpoints({})
            checkpoints.save()
            run.step(5), run.episode(100)
            checkpoints.restore()
        if __name__ == "__main__":
            run = start_exporter()
            run.step(7), run.episode(-3)
            worker = multiprocessing.get_context("spawn").Process(target=learn, args=(run,))
            worker.start(), worker.join()
            say(run.steps, run.summary().reward_mean)
    """).finish()
    assert done.out == "7 -3.0\n"


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("saving", "restoring"), [("cuda", "cpu"), ("cpu", "cuda"), ("cuda", "cuda")]
)
def test_between_gpu_and_cpu(run, either_way, saving, restoring):
    first, second = trained(device=saving), trained(device=restoring)
    first["replay"] = [torch.ones(100, device=saving)[:2]]
    second["replay"] = []
    first["scaler"] = torch.amp.GradScaler(enabled=saving == "cuda")
    second["scaler"] = torch.amp.GradScaler(enabled=restoring == "cuda")
    run.checkpoints(first).save()
    expected = torch.rand(3, device="cuda")
    assert run.checkpoints(second).restore()
    assert same(torch.rand(3, device="cuda"), expected)
    assert same(second["model"].state_dict(), first["model"].state_dict())
    assert second["replay"][0].device.type == saving
    second["model"](torch.randn(5, 3, device=restoring)).sum().backward()
    second["optimizer"].step()


@pytest.mark.gpu
def test_a_gpu_checkpoint_loads_where_there_is_no_gpu(run, script, either_way):
    path = save(run.checkpoints({"state": {"weights": torch.ones(3, device="cuda")}}))
    source = """
        state = {}
        start_exporter().checkpoints({"state": state}).restore(sys.argv[1])
        say(state["weights"])
    """
    assert script(source, path, CUDA_VISIBLE_DEVICES="").finish().out == "tensor([1., 1., 1.])\n"


def test_a_wrong_second_call_leaves_the_first_checkpoints_working(run):
    checkpoints = run.checkpoints({"state": {}})
    with pytest.raises(TypeError, match="objects"):
        run.checkpoints({"count": 3})
    path = checkpoints.save()
    checkpoints.wait()
    assert path.exists()


@pytest.mark.parametrize("restores", [False, True])
def test_a_resumed_run_warns_only_if_it_never_restored(start, caplog, restores):
    with start(resume=True) as run:
        run.checkpoints({}).save()
    with start(resume=True) as run:
        first = run.checkpoints({})
        assert not restores or first.restore()
        run.checkpoints({}).save()
    assert len([line for line in warnings(caplog) if "never called" in line]) == (not restores)


def test_a_failed_background_write_does_not_cost_the_save_on_sigterm(script):
    process = script("""
        import resource, threading, torch
        run = start_exporter("test")
        state = {"weights": torch.ones(1_000_000)}
        checkpoints = run.checkpoints({"state": state})
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, resource.RLIM_INFINITY))
        checkpoints.save()
        [thread.join() for thread in threading.enumerate() if thread.name.endswith("save")]
        state["weights"] = torch.ones(10)
        signal.raise_signal(signal.SIGTERM)
        checkpoints.save_if_due()
    """).finish(-15)
    assert "can't write" in process.err
    assert len(list(only_folder().glob("checkpoints/*.pt"))) == 1


def test_asking_for_the_best_of_no_checkpoints_warns(run, caplog):
    assert not run.checkpoints({}).restore("best")
    assert "nothing was restored" in warnings(caplog)[0]


def test_modules_inside_dicts_lists_and_tuples(run):
    def agents(count):
        return {
            "actors": [network(), network()],
            "pair": (network(), network()),
            "teams": {1: trained() | {"updates": count, "noise": np.full(2, count)}},
        }

    def state(objects):
        team = objects["teams"][1]
        modules = [*objects["actors"], objects["pair"][0], team["model"]]
        moments = team["optimizer"].state_dict()["state"]
        return [m.state_dict() for m in modules], moments, team["updates"], team["noise"]

    saved, fresh = agents(7), agents(0)
    checkpoints = run.checkpoints(saved)
    saved["actors"][1] = network()
    path = checkpoints.save()
    first = fresh["actors"][0]
    assert run.checkpoints(fresh).restore()
    assert same(state(fresh), state(saved))
    assert fresh["actors"][0] is first
    assert same(torch.load(path)["objects"]["actors[1]"], saved["actors"][1].state_dict())
    fresh["actors"] = [network(5)]
    with pytest.raises(CheckpointError, match=r"actors\[1\] is only in.*actors\[0\].* has shape"):
        run.checkpoints(fresh).restore()


def test_values_beside_a_module_are_restored_as_in_any_dict(run):
    net, zero = nn.Linear(1, 1), np.zeros(1, int)
    fresh = {"net": net, "old": net.weight.detach(), "a": zero, "b": zero, "best": None}
    saved = {"old": torch.ones(1, 1), "a": np.array([0.5]), "b": np.array([2]), "added": (1, 2)}
    saved |= {"net": nn.Linear(1, 1), "best": nn.Linear(1, 1).state_dict()}
    save(run.checkpoints({"agent": saved}))
    run.checkpoints({"agent": fresh}).restore()
    assert same(fresh.pop("net").state_dict(), saved.pop("net").state_dict())
    assert same(fresh, saved)
    with pytest.raises(CheckpointError, match="pair: only a dict may mix"):
        run.checkpoints({"pair": (net, zero)})


def test_a_module_that_could_not_be_restored_is_refused(run):
    league = []
    checkpoints = run.checkpoints({"league": league})
    league.append(network())
    with pytest.raises(CheckpointError, match=r"league\[0\]: a Sequential .* keep state_dict"):
        checkpoints.save()
