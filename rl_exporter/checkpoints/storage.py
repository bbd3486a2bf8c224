"""Checkpoint files: writing one safely, reading one with its checksums verified, and pruning."""

import shutil
import zipfile
from pathlib import Path
from typing import Any

import torch

from ..errors import CheckpointError
from ..files import PARTIAL_SUFFIX, replacing
from ..folder import saves
from ..folder.saves import Save
from ..summary import size

FORMAT = 1


class Damaged(CheckpointError):
    pass


def write(path: Path, content: dict[str, Any]) -> None:
    checksums_were_on = torch.serialization.get_crc32_options()
    torch.serialization.set_crc32_options(True)
    try:
        path.parent.mkdir(exist_ok=True)
        with replacing(path, durable=True) as file:
            # By name: through a Python file, torch would hold the GIL and copy each tensor.
            torch.save({"format": FORMAT, **content}, file.name)
    except Exception as error:
        # torch reports a full disk as an unexpected position in a stream.
        free = (
            f" ({size(shutil.disk_usage(path.parent).free)} free)" if path.parent.is_dir() else ""
        )
        raise CheckpointError(f"can't write {path}{free}: {error}") from error
    finally:
        torch.serialization.set_crc32_options(checksums_were_on)


def read(path: Path) -> dict[str, Any]:
    """Its tensors are mapped, not loaded, so restoring needs no second copy of the state."""
    try:
        # torch.load checks no checksum, and would load a flipped bit without a word.
        with zipfile.ZipFile(path) as archive:
            if member := archive.testzip():
                raise ValueError(f"{member} fails its checksum")
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (PermissionError, MemoryError):
        raise  # says nothing about the file, so it is no reason to go back to an older one
    except Exception as error:
        raise Damaged(f"{path} can't be read: {str(error).partition(chr(10))[0]}") from None
    if not isinstance(content, dict) or not {"format", "objects"} <= content.keys():
        raise CheckpointError(f"{path} is not an rl-exporter checkpoint")
    if content["format"] != FORMAT:
        raise CheckpointError(
            f"{path} has format {content['format']}, and this release reads {FORMAT}: upgrade"
        )
    return content


def prune(folder: Path, own: list[Save], keep: int) -> list[Save]:
    """Of `own`, delete all but the last `keep` and the best. Gives those that are left."""
    kept = {*own[-keep:], *saves.best_first(own)[:1]}
    for save in set(own) - kept:
        path = saves.directory(folder) / save.file
        for doomed in (path, *path.parent.glob(f"{path.stem}.rank*.pt")):
            doomed.unlink(missing_ok=True)
    return [save for save in own if save in kept]


def remove_partial_files(folder: Path) -> None:
    """Left by a kill in the middle of a save."""
    for path in saves.directory(folder).glob(f".*{PARTIAL_SUFFIX}"):
        path.unlink(missing_ok=True)
