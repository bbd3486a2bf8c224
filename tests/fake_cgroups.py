"""A /proc and /sys in a folder, laid out as the kernel does."""

GIB = 2**30
UNLIMITED_V1 = 9223372036854771712


class FakeCgroups:
    def __init__(self, root, version, group="/slurm/job/step/task", mount_root="/"):
        self.root, self.version = root, version
        self.top = root / "sys/fs/cgroup" / ("" if version == 2 else "memory")
        self.leaf = self.top / group.removeprefix(mount_root).lstrip("/")
        self.leaf.mkdir(parents=True)
        (root / "proc/self").mkdir(parents=True)
        escaped = mount_root.replace("\\", "\\134").replace(" ", "\\040")
        if version == 2:
            groups = f"0::{group}\n"
            mounts = f"30 25 0:26 {escaped} /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"
        else:  # a hybrid host
            groups = f"4:cpu,memory:{group}\n1:name=systemd:/other\n0::/\n"
            mounts = (
                "46 36 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
                f"40 36 0:36 {escaped} /sys/fs/cgroup/memory rw - cgroup cgroup rw,cpu,memory\n"
            )
        (root / "proc/self/cgroup").write_text(groups)
        (root / "proc/self/mountinfo").write_text("22 1 8:1 / / rw - ext4 /dev/vda rw\n" + mounts)

    def set(self, path, used, limit=None, inactive=0, active=0, shared=0):
        used, inactive, active, shared = (int(x * GIB) for x in (used, inactive, active, shared))
        limit = limit and int(limit * GIB)
        statistics = {"inactive_file": inactive, "active_file": active, "shmem": shared}
        if self.version == 2:
            statistics["file"] = inactive + active + shared
            files = {"memory.current": used, "memory.max": limit or "max"}
        else:
            statistics = {f"total_{name}": value for name, value in statistics.items()}
            statistics["hierarchical_memory_limit"] = limit or UNLIMITED_V1
            files = {"memory.usage_in_bytes": used}
        files["memory.stat"] = "\n".join(f"{name} {value}" for name, value in statistics.items())
        for name, content in files.items():
            (path / name).write_text(f"{content}\n")
