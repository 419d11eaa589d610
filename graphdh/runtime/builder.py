"""Compiles libraries into the cache. It runs as a process of its own, which may outlive the script.

It takes its order as JSON on standard input, and imports nothing but the standard library, so that
it starts at once.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

MAX_CACHE_BYTES = 256 * 2**20
_ABANDONED_SECONDS = 3600


def is_intact(library: Path) -> bool:
    """Whether the file is as it was built. Loading a damaged one would crash the process."""
    try:
        return library.with_suffix(".sum").read_bytes() == _digest(library)
    except OSError:
        return False


def build(library: Path, command: list[str], text: str) -> None:
    with library.with_suffix(".lock").open("w") as lock:
        with suppress(OSError):  # Without locks, the work is merely done twice.
            fcntl.flock(lock, fcntl.LOCK_EX)
        if is_intact(library):
            return
        with tempfile.TemporaryDirectory(prefix="draft-", dir=library.parent) as folder:
            draft = Path(folder, library.name)
            source = draft.with_suffix(".cpp")
            source.write_text(text, encoding="utf-8")
            subprocess.run([command[0], str(source), *command[1:], "-o", str(draft)], check=True)
            draft.with_suffix(".sum").write_bytes(_digest(draft))
            for suffix in (".cpp", library.suffix, ".sum"):
                draft.with_suffix(suffix).replace(library.with_suffix(suffix))


def trim(folder: Path, limit: int = MAX_CACHE_BYTES) -> None:
    """Delete the entries that were used longest ago, until the rest fit in `limit` bytes."""
    entries: dict[str, list[tuple[float, int, Path]]] = {}
    for path in folder.iterdir():
        with suppress(OSError):
            status = path.lstat()
            if not path.is_dir():
                size = max(status.st_size, 4096)
                entries.setdefault(path.stem, []).append((status.st_mtime, size, path))
            elif status.st_mtime < time.time() - _ABANDONED_SECONDS:
                shutil.rmtree(path)
    for files in sorted(entries.values(), key=max, reverse=True):
        limit -= sum(size for _, size, _ in files)
        if limit < 0:
            for _, _, path in files:
                path.unlink(missing_ok=True)


def _digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()


def _main() -> None:
    from concurrent.futures import ThreadPoolExecutor

    os.closerange(3, 4096)  # Whoever waits for the script's pipes must not wait for this.
    order = json.load(sys.stdin)
    folder = Path(order["folder"])
    if order["idle"]:
        with suppress(OSError, AttributeError):
            os.nice(19)
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    try:
        with ThreadPoolExecutor(order["jobs"]) as pool:
            list(pool.map(lambda unit: build(folder / unit[0], *unit[1:]), order["units"]))
        trim(folder)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    _main()
