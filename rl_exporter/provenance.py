"""Where a run comes from: its code and its machine."""

import platform
import subprocess
import sys
from pathlib import Path

VERSION = "0.1.0"


def git_revision(watched: Path | None) -> str | None:
    """The commit of the training script's checkout, or else of the working directory's."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    own = [Path(script).parent, Path()] if script else [Path()]
    for folder in [watched] if watched else own:
        try:
            command = ["git", "-C", str(folder), "rev-parse", "HEAD"]
            done = subprocess.run(command, capture_output=True, text=True, timeout=2, check=False)
        except (OSError, subprocess.TimeoutExpired):
            return None
        if done.returncode == 0:
            return done.stdout.strip()
    return None


def device(has_gpu: bool) -> str:
    if has_gpu:
        return "cuda"
    return "mps" if (sys.platform, platform.machine()) == ("darwin", "arm64") else "cpu"
