"""What this computer has. Where the system does not say, the answers are modest guesses."""

from __future__ import annotations

import os
import platform
import re
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path

from graphdh.planning.choices import Caches

_IDENTITY = ("model name", "flags", "Features", "CPU implementer", "CPU part", "cpu", "isa")


@cache
def processor() -> str:
    """All that `-march=native` depends on."""
    first = _read("/proc/cpuinfo", 1 << 13).split("\n\n")[0]
    lines = [line for line in first.splitlines() if line.split(":")[0].strip() in _IDENTITY]
    return "\n".join([platform.machine(), *(lines or [platform.node()])])


def cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


@cache
def caches() -> Caches:
    texts = (_read(f"/sys/devices/system/cpu/cpu0/cache/index{n}/size") for n in (2, 3))
    sizes = (re.match(r"([1-9]\d*)K", text) for text in texts)
    return Caches(*(int(size[1]) << 10 for size in takewhile(bool, sizes) if size))


def free_bytes() -> int:
    """The memory that can be had without swapping, within the limit of a container or job."""
    available = re.search(r"MemAvailable: *(\d+) kB", _read("/proc/meminfo"))
    free = int(available[1]) << 10 if available else 0
    for line in _read("/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        root, limit, usage = "/sys/fs/cgroup", "memory.max", "memory.current"
        if "memory" in controllers:
            root, limit, usage = f"{root}/memory", "memory.limit_in_bytes", "memory.usage_in_bytes"
        for group in (Path(path), *Path(path).parents):
            with suppress(ValueError):
                most, used = (int(_read(f"{root}{group}/{name}")) for name in (limit, usage))
                free = min(free, most - used)
    return free


def _read(path: str, size: int = -1) -> str:
    try:
        with Path(path).open(encoding="ascii", errors="replace") as file:
            return file.read(size)
    except OSError:
        return ""
