"""The folder that keeps compiled kernels and tuned strategies from one run to the next."""

from __future__ import annotations

import atexit
import hashlib
import os
import shutil
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from graphdh.ir.errors import GraphdhError
from graphdh.runtime.machine import processor

_stand_ins: dict[int, Path] = {}
"""By the process that made it, and will delete it."""


def cache_folder() -> Path:
    """Inside GRAPHDH_CACHE_DIR, or else the user's cache. All that is in it is graphdh's."""
    root = os.environ.get("GRAPHDH_CACHE_DIR")
    if not root:
        root = f"{os.environ.get('XDG_CACHE_HOME') or '~/.cache'}/graphdh"
    return Path(os.path.expanduser(root), "native").absolute()  # noqa: PTH111 - Path's may raise.


def clear_cache() -> int:
    """Delete all that is cached, and return how many bytes that was."""
    folder = cache_folder()
    try:
        size = sum(path.lstat().st_size for path in folder.rglob("*") if path.is_file())
        if folder.exists():
            shutil.rmtree(folder)
    except OSError as error:
        raise GraphdhError(f"cannot clear {str(folder)!r}: {error.strerror or error}") from error
    return size


def entry_name(*parts: str) -> str:
    """A file's stem for what depends on `parts`, and on this processor."""
    key = "\0".join((processor(), *parts)).encode(errors="backslashreplace")
    return hashlib.sha256(key).hexdigest()[:40]


def readable_folders() -> list[Path]:
    """Where to look for an entry. Code is never loaded from where another user can write."""
    return [folder for folder in (cache_folder(), *_stand_ins.values()) if _is_private(folder)]


def writable_folder() -> Path:
    """The cache, or if that is unusable a folder that lasts as long as this process."""
    folder = cache_folder()
    with suppress(OSError):
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        if _is_private(folder):
            with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
                probe.write(bytes(1 << 16))
            return folder
    return _stand_in()


def _stand_in() -> Path:
    owner = os.getpid()
    if owner not in _stand_ins:
        folder = _stand_ins[owner] = Path(tempfile.mkdtemp(prefix="graphdh-"))
        atexit.register(lambda: os.getpid() == owner and shutil.rmtree(folder, ignore_errors=True))
    return _stand_ins[owner]


def _is_private(folder: Path) -> bool:
    try:
        status = folder.stat()
    except OSError:
        return False
    shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not shared
