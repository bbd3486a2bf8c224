"""Memory and CPU limits of this process's control groups, v1 and v2."""

import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple


class Level(NamedTuple):
    """One group between this process's own and the top of what it can see."""

    path: Path
    version: int

    def memory_limit(self) -> int | None:
        if self.version == 2:
            return self._number("memory.max")
        # This one also covers the ancestors that a container can't see.
        return self._statistics().get("hierarchical_memory_limit")

    def memory_used(self) -> int:
        """Usage less the file cache, which the kernel reclaims before it kills.

        Shared memory is on neither of these lists: without swap it can't be reclaimed.
        """
        name, prefix = ("memory.current", "") if self.version == 2 else _V1_USAGE
        usage = int((self.path / name).read_text())
        statistics = self._statistics()
        cache = sum(statistics.get(f"{prefix}{age}_file", 0) for age in ("inactive", "active"))
        return max(usage - cache, 0)

    def swap(self) -> tuple[int, int | None] | None:
        """Swap in use and its limit, where the kernel accounts for them."""
        if self.version == 2:
            used = self._number("memory.swap.current")
            return None if used is None else (used, self._number("memory.swap.max"))
        statistics = self._statistics()
        if "total_swap" not in statistics or "hierarchical_memsw_limit" not in statistics:
            return None
        limit = statistics["hierarchical_memsw_limit"] - statistics["hierarchical_memory_limit"]
        return statistics["total_swap"], limit

    def cpu_limit(self) -> float | None:
        if self.version == 2:
            quota, period = self._number("cpu.max"), self._number("cpu.max", field=1)
        else:
            quota, period = self._number("cpu.cfs_quota_us"), self._number("cpu.cfs_period_us")
        return quota / period if quota and period else None

    def _number(self, name: str, field: int = 0) -> int | None:
        """None for a missing file, and for the ways of writing "no limit": max and -1."""
        word = "".join(_read(self.path / name).split()[field : field + 1])
        return int(word) if word.isdigit() else None

    def _statistics(self) -> dict[str, int]:
        words = _read(self.path / "memory.stat").split()
        return dict(zip(words[::2], map(int, words[1::2]), strict=True))


_V1_USAGE = ("memory.usage_in_bytes", "total_")


def levels(controller: str, root: Path = Path("/"), process: int | str = "self") -> list[Level]:
    """A process's groups for a controller, from its own up. Empty where there are no cgroups."""
    groups = {}
    for line in _read(root / f"proc/{process}/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            groups[1 if controllers else 2] = PurePosixPath(path)
    if not groups:
        return []
    version = min(groups)  # a hybrid host lists v2 too, with the controller still on v1
    group = groups[version]

    found: list[Level] = []
    for mount_root, mount_point in _mounts(root, controller, version):
        inside = group.is_relative_to(mount_root) and ".." not in group.parts
        below = group.relative_to(mount_root) if inside else PurePosixPath()
        paths = [mount_point / part for part in (below, *below.parents)]
        if inside or not found:
            found = [Level(path, version) for path in paths if path.is_dir()]
    return found


def _mounts(root: Path, controller: str, version: int) -> list[tuple[str, Path]]:
    mounts = []
    for line in _read(root / "proc/self/mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split(" ")
        has_controller = kind == "cgroup" and controller in options.split(",")
        if kind == "cgroup2" if version == 2 else has_controller:
            mount_root, mount_point = map(_unescape, mount.split(" ")[3:5])
            mounts.append((mount_root, root / mount_point.lstrip("/")))
    return mounts


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except FileNotFoundError:
        return ""
