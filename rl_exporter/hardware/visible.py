"""Which cards CUDA gives a process. NVML itself ignores CUDA_VISIBLE_DEVICES."""

import re
from collections.abc import Sequence


def visible_devices(setting: str | None, uuids: Sequence[str]) -> list[str]:
    """UUIDs, or MIG ids, in CUDA's order. `uuids` are the host's cards in NVML's order."""
    if setting is None:
        return list(uuids)
    visible: list[str] = []
    for entry in map(str.strip, setting.split(",")):
        if index := re.match(r"\+?([0-9]+)", entry):
            matches = list(uuids[int(index[1]) :][:1])
        elif entry.startswith("GPU-"):
            matches = [uuid for uuid in uuids if uuid.startswith(entry)]
        else:
            matches = [entry] if entry.startswith("MIG-") else []
        if len(matches) != 1:
            break  # an invalid entry ends the list
        if matches[0] in visible:
            return []
        visible += matches
    return visible
