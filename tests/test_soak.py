import os

from conftest import TESTS
from helpers import with_own_mounts


def test_no_record_is_lost_or_doubled_through_a_run_of_faults(script):
    seed, seconds = os.environ.get("SOAK_SEED", 0), int(os.environ.get("SOAK_SECONDS", 40))
    os.mkdir("runs")
    disks = with_own_mounts(("runs", f"{20 + seconds}m"), ("tmp", "32m"), ("/dev/shm", "64m"))
    soak = script(TESTS / "programs/soak.py", seed, seconds, before=disks)
    report = soak.finish(timeout=2 * seconds + 120).out
    print(report, soak.err)
    assert int(report.split()[0]) > 10 * seconds
