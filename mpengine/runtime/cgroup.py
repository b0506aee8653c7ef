"""The limits that a container, Slurm or systemd has set on this process, in cgroup v1 or v2."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MEMBERSHIPS = Path("/proc/self/cgroup")
_ROOT = Path("/sys/fs/cgroup")


def core_quota() -> float:
    """A container may see all of its host's cores, and be allowed the time of a few."""
    quotas = [math.inf]
    for folder in _folders("cpu"):
        words = _read(folder, "cpu.max") or _read(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if words and words[0].isdigit():  # no limit is "max" in v2, and -1 in v1
            quota, period = map(int, words)
            quotas.append(math.ceil(quota / period))
    return min(quotas)


def memory_limit() -> float:
    """In bytes."""
    limits = [math.inf]
    for folder in _folders("memory"):
        words = _read(folder, "memory.max") or _read(folder, "memory.limit_in_bytes")
        limits += map(int, filter(str.isdigit, words))
    return min(limits)


def _folders(controller: str) -> Iterator[Path]:
    """Our own group's and all above it. In a container, only the topmost may exist."""
    with suppress(OSError):
        for line in _MEMBERSHIPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and controller not in controllers.split(","):
                continue
            mount = _ROOT / controller if controllers else _ROOT  # v2 names no controllers
            group = Path(path.lstrip("/"))
            yield from (mount / folder for folder in (group, *group.parents))


def _read(folder: Path, *names: str) -> list[str]:
    """The words in these files, or none if one of them is missing."""
    try:
        return [word for name in names for word in (folder / name).read_text().split()]
    except OSError:
        return []
