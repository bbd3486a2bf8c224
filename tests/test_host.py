import os
import shutil
import threading
import time
import types

import psutil
import pytest
from fake_cgroups import GIB, FakeCgroups
from helpers import Scrape, eventually, warnings

from rl_exporter import catalog
from rl_exporter.hardware import cgroups, cpu
from rl_exporter.hardware.memory import Memory, tightest
from rl_exporter.hardware.sampler import Lane, Probe
from rl_exporter.hardware.tree import Tree
from rl_exporter.health import Health

MIB = 2**20


@pytest.fixture
def host(monkeypatch):
    memory = types.SimpleNamespace(total=256 * GIB, available=200 * GIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    return memory


@pytest.fixture(params=[1, 2], ids=["v1", "v2"])
def groups(request, tmp_path):
    return FakeCgroups(tmp_path / "root", request.param)


def memory_of(groups):
    memory = Memory(lambda: cgroups.levels("memory", groups.root))
    memory.find_limits()
    return memory


def share(groups):
    scope = tightest(memory_of(groups).scopes())
    return scope.used / scope.limit


def test_the_limit_on_the_group_itself(host, groups):
    groups.set(groups.leaf, used=3.8, limit=4)
    assert share(groups) == pytest.approx(0.95)


def test_the_limit_on_an_ancestor_goes_with_that_ancestor_s_usage(host, groups):
    groups.set(groups.leaf, used=1, limit=4 if groups.version == 1 else None)
    groups.set(groups.leaf.parent, used=2, limit=3.9)
    groups.set(groups.leaf.parent.parent, used=3.8, limit=4)
    assert share(groups) == pytest.approx(0.95)


@pytest.mark.parametrize(
    ("kind", "expected"), [("inactive", 0.25), ("active", 0.25), ("shared", 0.95)]
)
def test_file_cache_is_not_in_use_but_shared_memory_is(host, groups, kind, expected):
    groups.set(groups.leaf, used=3.8, limit=4, **{kind: 2.8})
    assert share(groups) == pytest.approx(expected)


@pytest.mark.parametrize("limit", [None, 512, 100])
def test_the_host_counts_when_it_has_less_headroom(host, groups, limit):
    host.available = 16 * GIB
    groups.set(groups.leaf, used=1, limit=limit)
    assert share(groups) == 240 / 256


@pytest.mark.parametrize("version", [1, 2])
def test_a_container_sees_its_group_as_the_top(host, tmp_path, version):
    groups = FakeCgroups(tmp_path / "root", version, "/docker/a b", mount_root="/docker/a b")
    groups.set(groups.top, used=1, limit=2)
    assert share(groups) == 0.5


def test_no_cgroups(tmp_path):
    assert cgroups.levels("memory", tmp_path) == []


def test_swap_is_the_group_s(host, groups, monkeypatch):
    swap = types.SimpleNamespace(used=7 * GIB, total=8 * GIB)
    monkeypatch.setattr(psutil, "swap_memory", lambda: swap)
    groups.set(groups.leaf, used=1, limit=4)
    assert [point.value for point in memory_of(groups).swap()] == [7 * GIB, 8 * GIB]
    if groups.version == 2:
        (groups.leaf / "memory.swap.current").write_text(f"{GIB}\n")
        (groups.leaf / "memory.swap.max").write_text(f"{2 * GIB}\n")
    else:
        with (groups.leaf / "memory.stat").open("a") as file:
            file.write(f"total_swap {GIB}\nhierarchical_memsw_limit {6 * GIB}\n")
    assert [point.value for point in memory_of(groups).swap()] == [GIB, 2 * GIB]


def test_the_cpu_limit_is_the_least_of_quota_and_affinity(groups):
    def limit(quota):
        if groups.version == 2:
            (groups.leaf.parent / "cpu.max").write_text(f"{quota or 'max'} 100000\n")
        else:
            (groups.leaf.parent / "cpu.cfs_quota_us").write_text(f"{quota or -1}\n")
            (groups.leaf.parent / "cpu.cfs_period_us").write_text("100000\n")
        return next(cpu.limit(cgroups.levels("cpu", groups.root), os.getpid())).value

    assert limit(50_000) == 0.5
    assert limit(None) == limit(10**10) == len(os.sched_getaffinity(0))


def test_this_machine(run, caplog):
    eventually(lambda: Scrape(run)("rl_cpu_utilization_ratio") is not None)
    scrape = Scrape(run)
    assert scrape("rl_host_memory_total_bytes") == psutil.virtual_memory().total
    assert 0 < scrape("rl_memory_used_bytes") < scrape("rl_memory_limit_bytes")
    assert scrape("rl_swap_total_bytes") <= psutil.swap_memory().total
    assert scrape("rl_disk_free_bytes") == pytest.approx(shutil.disk_usage(".").free, rel=0.2)
    assert scrape("rl_process_tree_memory_bytes") > 10 * MIB
    assert scrape("rl_exporter_cpu_seconds_total") > 0
    assert not warnings(caplog)


def test_shared_pages_count_once_and_a_child_may_vanish(script):
    process = script("""
        say("ready"), input()
        shared = b"x" * (200 << 20)
        for megabytes in (100, 100, 100, 100, 0):
            if os.fork() == 0:
                own = b"y" * (megabytes << 20)
                os.write(1, b"%d %d\\n" % (megabytes, os.getpid()))
                time.sleep(60)
        os.wait(), say("reaped"), input()
    """)
    process.line()
    tree = Tree(process.pid)
    baseline = tree.measure_memory()[0].value
    process.tell()
    children = dict(process.line().split() for _ in range(5))
    tree.find([])
    os.kill(int(children["0"]), 9)
    process.line()
    assert (tree.measure_memory()[0].value - baseline) / MIB == pytest.approx(600, abs=40)


def test_cpu_time_of_children_that_came_and_went(script):
    process = script("""
        say("ready"), input()
        for _ in range(3):
            if os.fork() == 0:
                while time.process_time() < 0.3: pass
                os._exit(0)
            os.wait()
        say("done"), input()
    """)
    process.line()
    tree = Tree(process.pid)
    readings = [next(tree.cpu()).value]
    process.tell()
    for _ in range(8):
        time.sleep(0.1)
        tree.find([])
        readings.append(next(tree.cpu()).value)
    process.line()
    readings.append(next(tree.cpu()).value)
    assert readings == sorted(readings)
    assert (readings[0], readings[-1]) == (0, pytest.approx(0.9, abs=0.15))


def test_a_costly_probe_is_read_less_often():
    def costly():
        until = time.thread_time() + 0.02
        while time.thread_time() < until:
            pass
        return [catalog.Point(catalog.WORKERS, 1)]

    lane = Lane("test", Health())
    lane.probes = cheap, dear = [Probe("cheap", list, 0.05, 1), Probe("costly", costly, 0.05)]
    lane.start()
    eventually(lambda: cheap.reads > 20)
    assert dear.reads == 2
    assert len(lane.points()) == 1
    lane.stop()


def test_the_guard_warns_once_a_crossing_and_re_arms(host, groups, start, monkeypatch, caplog):
    levels = cgroups.levels("memory", groups.root)
    monkeypatch.setattr(cgroups, "levels", lambda *_, **__: levels)
    groups.set(groups.leaf, used=1, limit=4)
    calls = threading.Semaphore(0)
    run = start(on_low_memory=calls.release)

    def use(share):
        groups.set(groups.leaf, used=4 * share, limit=4)
        eventually(lambda: Scrape(run)("rl_memory_used_bytes") == int(4 * share * GIB))

    use(0.95)
    assert calls.acquire(timeout=10)
    for hovering in (0.89, 0.92):
        use(hovering)
    assert not calls.acquire(timeout=0.2)
    use(0.5)
    use(0.91)
    assert calls.acquire(timeout=10)
    first, _ = [warning for warning in warnings(caplog) if "threshold" in warning]
    assert "95% of the cgroup's limit (3.8 GiB of 4.0 GiB)" in first
    assert f"(pid {os.getpid()})" in first


def test_the_guard_sees_a_new_child_grow_but_not_a_fork_s_shared_pages(script):
    done = script("""
        import threading
        low = threading.Event()
        held = b"x" * (200 << 20)
        run = start_exporter(memory_limit=500 << 20, on_low_memory=lambda: (low.set(), 1 / 0))
        def child(megabytes):
            if os.fork() == 0:
                os.closerange(0, 3)
                own = b"y" * (megabytes << 20)
                time.sleep(60)
        for _ in range(3):
            child(0)
        say(low.wait(3))
        child(260)
        say(low.wait(10))
        time.sleep(0.2)
    """).finish()
    assert done.out.split() == ["False", "True"]
    assert done.err.count("of memory_limit") == done.err.count("ZeroDivisionError") == 1


def test_the_host_is_searched_only_for_new_children(script, monkeypatch):
    process = script("""
        import subprocess
        say("ready"), input()
        child = subprocess.Popen(["sh", "-c", "sleep 60 & echo $!; wait"])
        input()
    """)
    process.line()
    tree, searches, children = Tree(process.pid), [], psutil.Process.children
    monkeypatch.setattr(
        psutil.Process, "children", lambda *a, **k: searches.append(1) or children(*a, **k)
    )
    tree.find([]), tree.find([])
    assert (len(searches), len(tree.largest(9))) == (1, 1)
    process.tell()
    grandchild = process.line()
    tree.find([])
    assert len(found := tree.largest(9)) == 3
    assert any(f"(pid {grandchild})" in name for name, _ in found)
