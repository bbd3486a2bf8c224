"""Where spools live: on local temporary storage, in a folder that is private to the user."""

import os
import stat
import sys
import tempfile
from pathlib import Path

_SHARED_MEMORY = Path("/dev/shm")
_FOLDER = "rl-exporter" if sys.platform == "win32" else f"rl-exporter-{os.getuid()}"


def root() -> Path:
    return _make_private(Path(tempfile.gettempdir()) / _FOLDER)


def make_overflow(spool: Path) -> Path:
    """Where a spool's segments go while its own disk is full."""
    return _make_private(_make_private(_SHARED_MEMORY / _FOLDER) / f"overflow-{spool.name}")


def find_overflow(spool: Path) -> Path | None:
    folder = _SHARED_MEMORY / _FOLDER / f"overflow-{spool.name}"
    return folder if is_private(folder.parent) and is_private(folder) else None


def overflows() -> list[Path]:
    folder = _SHARED_MEMORY / _FOLDER
    return list(folder.glob("overflow-*")) if is_private(folder) else []


def is_private(folder: Path) -> bool:
    try:
        status = folder.lstat()
    except OSError:
        return False
    if sys.platform == "win32":
        return True  # the temporary folder is the user's own
    mine = status.st_uid == os.getuid() and not status.st_mode & 0o077
    return mine and stat.S_ISDIR(status.st_mode)


def _make_private(folder: Path) -> Path:
    folder.mkdir(mode=0o700, exist_ok=True)
    if not is_private(folder):
        raise PermissionError(
            f"{folder} is not private to this user. Remove it, or set TMPDIR to another folder"
        )
    return folder
