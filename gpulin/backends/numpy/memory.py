"""The main memory that this process may still take."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

MEMBERSHIP, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class _Files(NamedTuple):
    mount: str
    limit: str
    usage: str
    cache: tuple[str, str]  # keys of memory.stat


V1 = _Files(
    "memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
)
V2 = _Files("", "memory.max", "memory.current", ("active_file", "inactive_file"))


def free_bytes() -> int:
    """The least of what the machine, a container and `ulimit` leave."""
    rooms = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        rooms += [*_cgroup_rooms(), *_ulimit_rooms()]
    return max(min(rooms), 0)


def _ulimit_rooms() -> Iterator[int]:
    process = psutil.Process()
    for resource, used in ((psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data")):
        if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
            yield limit - getattr(process.memory_info(), used)


def _cgroup_rooms() -> Iterator[int]:
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        files, own = V1 if controllers else V2, Path(group.lstrip("/"))
        # Every ancestor's limit binds. A container sees its own group as the root, and no other.
        for level in (own, *own.parents):
            with suppress(OSError):
                yield from _room_in(CGROUPS / files.mount / level, files)


def _room_in(folder: Path, files: _Files) -> Iterator[int]:
    limit = (folder / files.limit).read_text().strip()
    if limit == "max" or int(limit) >= 2**62:  # how each version says that there is none
        return
    counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    # Cached files count as used, but the kernel drops them before it kills anything.
    cache = sum(int(counts.get(key, 0)) for key in files.cache)
    yield int(limit) - int((folder / files.usage).read_text()) + cache
