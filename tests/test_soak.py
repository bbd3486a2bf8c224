import os

from conftest import TESTS
from disks import with_own_disks, with_own_mounts


def test_no_record_is_lost_or_doubled_through_a_run_of_faults(script):
    seed, seconds = os.environ.get("SOAK_SEED", 0), int(os.environ.get("SOAK_SECONDS", 40))
    os.mkdir("runs")
    disks = [("runs", f"{24 + seconds}m"), (os.environ["TMPDIR"], "40m")]
    memory = ("/dev/shm", "64m")
    freezable = with_own_disks(*disks, in_memory=[memory])
    mounts = freezable or with_own_mounts(*disks, memory)
    soak = script(TESTS / "programs/soak.py", seed, seconds, bool(freezable), before=mounts)
    report = soak.finish(timeout=2 * seconds + 120).out
    print(report, soak.err)
    assert int(report.split()[0]) > 10 * seconds
