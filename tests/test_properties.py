"""Seeded property tests, each against a plain reference."""

import math
import tempfile
from pathlib import Path

import numpy as np
from fake_cgroups import GIB, FakeCgroups
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rl_exporter.hardware import cgroups
from rl_exporter.hardware.visible import visible_devices
from rl_exporter.histogram import Histogram
from rl_exporter.recorder import Recorder
from rl_exporter.spool import pool, reader, rows, store
from rl_exporter.spool.store import Spool

seeded = settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
names = st.text(st.characters(codec="utf-8", exclude_characters="\0\r"), min_size=1, max_size=200)
numbers = st.floats(allow_nan=False)
calls = st.one_of(
    st.tuples(st.just("step"), st.integers(0, 2**33)),
    st.tuples(st.just("episode"), names, numbers),
    st.tuples(st.just("episodes"), names, st.integers(0, 600)),
    st.tuples(st.just("log"), st.dictionaries(names, numbers, max_size=14)),
    st.tuples(st.just("read")),
    st.tuples(st.just("new reader")),
)


@seeded
@given(st.lists(calls, max_size=40))
def test_the_spool_gives_back_every_record_once_and_in_order(monkeypatch, sequence):
    monkeypatch.setattr(reader, "_FEWEST_ROWS", 1)
    spool = Spool.create(Path.cwd())
    recorder, source = Recorder(spool.path), reader.Reader(spool)
    expected, found, step = ([], []), ([], []), 0
    for call, *arguments in [*sequence, ("read",)]:
        if call == "step":
            recorder.step(*arguments)
            step += arguments[0]
        elif call == "episode":
            recorder.episode(arguments[1], group=arguments[0])
            expected[0].append((arguments[0], step, arguments[1]))
        elif call == "episodes":
            recorder.episodes(range(arguments[1]), group=arguments[0])
            expected[0].extend((arguments[0], step, reward) for reward in range(arguments[1]))
        elif call == "log":
            recorder.log(*arguments)
            expected[1].extend((name, step, value) for name, value in arguments[0].items())
        elif call == "new reader":  # as after a kill
            source = reader.Reader(spool, dict(source.positions))
        else:
            for batch in source.drain():
                for kept, table in zip(found, (batch.episodes, batch.values), strict=True):
                    picked = table[:, [rows.TAG, rows.STEP, rows.VALUE]].tolist()
                    kept.extend((batch.names[int(tag)], *rest) for tag, *rest in picked)
    spool.board.end("finished")
    pool.forget_closed_pools()
    store.remove(spool.path)
    assert found == expected


@seeded
@given(st.data(), st.lists(st.floats(-1e9, 1e9), min_size=1, unique=True).map(sorted))
def test_a_histogram_counts_what_is_at_or_below_each_bound(data, bounds):
    values = data.draw(st.lists(st.one_of(st.floats(-1e12, 1e12), st.sampled_from(bounds))))
    singly, together = Histogram(bounds), Histogram(bounds)
    for value in values:
        singly.add(value)
    together.add_all(np.array(values))
    expected = [sum(value <= bound for value in values) for bound in (*bounds, math.inf)]
    for histogram in (singly, together):
        assert np.cumsum(histogram.distribution().counts).tolist() == expected


@seeded
@given(
    st.sampled_from([1, 2]),
    st.lists(st.from_regex(r"[a-z][a-z:@ \\.-]{0,8}[a-z]", fullmatch=True), min_size=1, max_size=5),
    st.data(),
)
def test_every_visible_cgroup_is_found_with_its_own_figures(version, path, data):
    hidden = data.draw(st.integers(0, len(path)))
    with tempfile.TemporaryDirectory() as root:
        groups = FakeCgroups(
            Path(root), version, "/" + "/".join(path), "/" + "/".join(path[:hidden])
        )
        expected = []
        for folder in [groups.leaf, *groups.leaf.parents][: len(path) - hidden + 1]:
            used, cache, limit = data.draw(st.tuples(*[st.integers(1, 64)] * 3))
            groups.set(folder, used, limit, inactive=cache)
            expected.append((max(used - cache, 0) * GIB, limit * GIB))
        levels = cgroups.levels("memory", Path(root))
        assert [(level.memory_used(), level.memory_limit()) for level in levels] == expected


UUIDS = [f"GPU-{digit * 8}" for digit in "01234567"]


@seeded
@given(
    st.data(),
    st.lists(st.integers(0, 7), unique=True),
    st.sampled_from(["8", "-1", "", "x", "GPU-9"]),
)
def test_visible_devices_end_at_the_first_invalid_entry(data, chosen, invalid):
    def spell(index):
        return data.draw(st.sampled_from([str(index), f" {index}", UUIDS[index], UUIDS[index][:5]]))

    entries = [*map(spell, chosen), invalid, *data.draw(st.lists(st.text()))]
    assert visible_devices(",".join(entries), UUIDS) == [UUIDS[index] for index in chosen]
    if chosen:
        assert visible_devices(",".join(map(spell, [*chosen, chosen[0]])), UUIDS) == []
