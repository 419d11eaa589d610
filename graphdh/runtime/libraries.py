"""Compiled C++: found in the cache, or built in the background."""

from __future__ import annotations

import ctypes
import json
import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from graphdh.ir.errors import GraphdhError
from graphdh.runtime import builder
from graphdh.runtime.cache import cache_folder, entry_name, readable_folders, writable_folder
from graphdh.runtime.machine import cores

_FENV_BYTES = 256
"""More than `fenv_t` takes on any platform."""


class BuildError(GraphdhError):
    """A library cannot be had. The message says why, and what would help."""


class Library:
    def __init__(self, text: str, compiler: tuple[str, ...]) -> None:
        self.text, self.command = text, list(compiler)
        self.name = entry_name(text, *self.command, *_installed(*compiler[:1])) + ".so"
        self.build: _Build | None = None
        self._loaded: ctypes.CDLL | None = None

    def load(self) -> ctypes.CDLL | None:
        """None while it is not built. Raises `BuildError` if that was tried, and failed."""
        if self._loaded or (self.build and self.build.running()):
            return self._loaded
        for path in (folder / self.name for folder in readable_folders()):
            if builder.is_intact(path):
                with suppress(OSError):
                    os.utime(path)
                try:
                    self._loaded = _load(path)
                except OSError as error:
                    remedy = "set GRAPHDH_CACHE_DIR to a folder that may hold programs"
                    raise BuildError(f"cannot load a compiled loop ({error}); {remedy}") from error
                return self._loaded
        if self.build and self.build.failure:
            raise BuildError(self.build.failure)
        self.build = None
        return None


def library(text: str, compiler: tuple[str, ...]) -> Library:
    return _library(text, compiler, cache_folder(), os.environ.get("PATH"))


@lru_cache(maxsize=1 << 10)
def _library(text: str, compiler: tuple[str, ...], *environment: object) -> Library:
    return Library(text, compiler)


def build(libraries: Iterable[Library], *, urgent: bool) -> None:
    """Start on those that are neither built nor being built. Unless urgent, on idle cores only."""
    missing = [each for each in dict.fromkeys(libraries) if not (each.load() or each.build)]
    for each in missing:
        if not shutil.which(each.command[0]):
            raise BuildError(f"there is no C++ compiler {each.command[0]!r}; put it on the PATH")
    if missing:
        try:
            started = _Build(missing, urgent)
        except OSError as error:
            raise BuildError(f"cannot start the compiler ({error}); check TMPDIR") from error
        for each in missing:
            each.build = started


def wait(libraries: Iterable[Library], seconds: float) -> None:
    """Until none of them is being built, or the time is up."""
    end = time.monotonic() + seconds
    for each in libraries:
        while each.build and each.build.running() and time.monotonic() < end:
            time.sleep(0.002)


def _load(path: Path) -> ctypes.CDLL:
    """GCC before 13 makes a fast-math library switch on flush-to-zero as it loads. Undo that."""
    process, environment = ctypes.CDLL(None), ctypes.create_string_buffer(_FENV_BYTES)
    process.fegetenv(environment)
    try:
        return ctypes.CDLL(str(path))
    finally:
        process.fesetenv(environment)


def _installed(compiler: str = "") -> list[str]:
    """What tells one version of a compiler from the next, without running it."""
    with suppress(OSError):
        status = Path(shutil.which(compiler) or "/nonexistent").stat()
        return [str(status.st_size), str(status.st_mtime_ns)]
    return []


class _Build:
    def __init__(self, libraries: list[Library], urgent: bool) -> None:
        self.failure, self._polling = "", threading.RLock()
        folder = writable_folder()
        self._paths = [folder / each.name for each in libraries]
        order = {
            "folder": str(folder),
            "units": [(each.name, each.command, each.text) for each in libraries],
            "jobs": cores() if urgent else max(cores() // 2, 1),
            "idle": not urgent,
        }
        self._log, log_path = tempfile.mkstemp()
        Path(log_path).unlink()
        with tempfile.TemporaryFile("w+") as file:
            json.dump(order, file)
            file.seek(0)
            streams = enumerate((file.fileno(), self._log, self._log))
            # The terminal's Ctrl-C does not reach another group. In another session, Linux would
            # give it a fair share of the cores, whatever its priority.
            self._process: int | None = os.posix_spawn(
                sys.executable,
                [sys.executable, "-I", "-S", builder.__file__],
                os.environ,
                file_actions=[(os.POSIX_SPAWN_DUP2, ours, its) for its, ours in streams],
                setpgroup=0,
            )

    def running(self) -> bool:
        with self._polling:
            return self._poll()

    def _poll(self) -> bool:
        if self._process is None:
            return False
        try:
            if os.waitpid(self._process, os.WNOHANG) == (0, 0):
                return True
            ours = True
        except ChildProcessError:  # Started before a fork: this process must build for itself.
            ours = False
        log = os.pread(self._log, 1 << 16, 0).decode(errors="replace").splitlines()
        os.close(self._log)
        self._process = None
        if (ours or log) and not all(map(builder.is_intact, self._paths)):
            cause = next((line for line in log if "error" in line), "it was stopped")
            self.failure = (
                f"compiling a loop failed ({cause.split('error: ')[-1][:200]}); "
                "check the C++ compiler, and the space on the cache's disk"
            )
        return False
