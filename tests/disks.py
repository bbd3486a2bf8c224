"""Disks of a test's own, to fill or to hang. They are mounted in a namespace, and go with it."""

import contextlib
import shutil
import subprocess

from helpers import unavailable


def with_own_mounts(*mounts):
    """A prefix for a command: it runs with a fresh tmpfs, of that size, on each folder."""
    prefix = _prefix("-rm", map(_in_memory, mounts))
    return prefix or unavailable("can't make a mount namespace")


def with_own_disks(*disks, in_memory=()):
    """The same with ext4, which can be frozen. None without root and loop devices."""
    steps = (
        f"mkfs.ext4 -qF -m0 {folder}.image {size} >/dev/null && "
        f"mount -o loop {folder}.image {folder} && rm {folder}.image"
        for folder, size in disks
    )
    return _prefix("-m", [*steps, *map(_in_memory, in_memory)])


def _in_memory(mount):
    folder, size = mount
    return f"mount -t tmpfs -o size={size},mode=700 tmpfs {folder}"


def _prefix(flags, steps):
    prefix = ["unshare", flags, "sh", "-c", " && ".join([*steps, 'exec "$@"']), "sh"]
    works = shutil.which("unshare") and subprocess.run([*prefix, "true"]).returncode == 0
    return prefix if works else None


@contextlib.contextmanager
def frozen(folder, seconds):
    """Every write to that disk hangs in the kernel, even one to a mapped page.

    The thaw comes from another session, since what waits for it can't be killed.
    """
    steps = 'mountpoint -q "$0" && fsfreeze -f "$0" && { echo; sleep "$1"; fsfreeze -u "$0"; }'
    command = ["sh", "-c", steps, folder, str(seconds)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as freezer:
        assert freezer.stdout.readline()
        yield freezer
