"""Running the user's script as `python` would."""

from __future__ import annotations

import builtins
import os
import runpy
import signal
import sys
import threading
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType, TracebackType
from typing import NoReturn

from graphdh.options import UsageError

_EXECUTORS = ("concurrent.futures", "joblib.externals.loky", "loky.")


_SECONDS_TO_TERMINATE = 10


class Terminated(BaseException):
    """SIGTERM, as an exception, so that the trace is still written."""


class Script:
    def __init__(self, command: Sequence[str], is_module: bool) -> None:
        if not command:
            raise UsageError("name a script, or a module after -m (see graphdh run --help)")
        self.name, *self.arguments = command
        self.is_module = is_module
        self._source = b""
        self._run_notebook: Callable[[], None] | None = None
        path = Path(self.name)
        if is_module:
            sys.path[0] = str(Path.cwd())
            self._require_module(self.name.partition(".")[0])
        elif not (path / "__main__.py").is_file():
            try:
                self._source = path.read_bytes()
            except OSError as error:
                raise UsageError(
                    f"cannot open the script {self.name!r}: {error.strerror}"
                ) from None
            if path.suffix == ".ipynb":
                from graphdh.cli.notebook import Notebook  # IPython is optional

                self._run_notebook = Notebook(path).run

    @property
    def title(self) -> str:
        return self.name if self.is_module else Path(self.name).name

    def spells_out(self, text: str) -> bool:
        """Whether the script is one file that has this string literal."""
        return any(f"{quote}{text}{quote}".encode() in self._source for quote in "'\"")

    def run(self) -> None:
        """Run it to the end of its last thread. What it raises passes through."""
        sys.argv = [self.name, *self.arguments]
        with _raising_on_sigterm():
            try:
                self._run_main()
            except SystemExit:
                _join_threads()
                raise
            _join_threads()

    def _run_main(self) -> None:
        if self.is_module:
            self._require_module(self.name)
            runpy.run_module(self.name, run_name="__main__", alter_sys=True)
        elif self._run_notebook:
            sys.path[0] = str(Path(self.name).resolve().parent)
            self._run_notebook()
        elif Path(self.name).is_dir() or zipfile.is_zipfile(self.name):
            runpy.run_path(self.name, run_name="__main__")
        else:
            self._run_file(Path(self.name).absolute())

    def _run_file(self, path: Path) -> None:
        sys.path[0] = str(path.resolve().parent)
        # It stays __main__ afterwards, for its exit handlers and for what it pickled.
        main = sys.modules["__main__"] = ModuleType("__main__")
        loader = SourceFileLoader("__main__", str(path))
        vars(main).update(
            __file__=str(path), __builtins__=builtins, __loader__=loader, __cached__=None
        )
        exec(compile(self._source, str(path), "exec", dont_inherit=True), vars(main))

    @staticmethod
    def _require_module(name: str) -> None:
        try:
            found = find_spec(name)
        except (ModuleNotFoundError, ValueError):
            found = None
        if found is None:
            raise UsageError(f"there is no module {name!r}")


def exit_status(error: BaseException) -> int:
    """Say what `python` would about the way the script ended, and give its status."""
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return error.code or 0
        print(error.code, file=sys.stderr)
        return 1
    if isinstance(error, Terminated):
        return 128 + signal.SIGTERM
    trace = _from_the_script(error.__traceback__)
    sys.excepthook(type(error), error.with_traceback(trace), trace)
    return 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1


def _from_the_script(trace: TracebackType | None) -> TracebackType | None:
    while trace and trace.tb_frame.f_globals.get("__name__", "").startswith(
        ("graphdh.cli", "runpy", "contextlib", "IPython.")
    ):
        trace = trace.tb_next
    return trace


@contextmanager
def _raising_on_sigterm() -> Iterator[None]:
    """Under `python` the signal is fatal, so a bare `except:` must not save the script from it."""
    deadline = threading.Timer(_SECONDS_TO_TERMINATE, os._exit, (128 + signal.SIGTERM,))
    deadline.daemon = True

    def terminate(*_: object) -> NoReturn:
        if deadline.ident is None:
            deadline.start()
        raise Terminated

    def restore() -> None:
        if signal.getsignal(signal.SIGTERM) is terminate:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    if (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    ):
        signal.signal(signal.SIGTERM, terminate)
        os.register_at_fork(after_in_child=restore)  # a pool ends its workers this way
    try:
        yield
    finally:
        deadline.cancel()
    if deadline.ident is not None:
        raise Terminated


def _join_threads() -> None:
    """Wait for the script's own threads. An executor's threads end only with the interpreter."""
    main = vars(threading.main_thread())
    main["is_alive"] = lambda: False  # as under `python`, where a monitor may wait for that
    try:
        _join_others()
    finally:
        del main["is_alive"]


def _join_others() -> None:
    while running := [
        thread
        for thread in threading.enumerate()
        if not thread.daemon
        and thread is not threading.current_thread()
        and not _in_executor(thread)
    ]:
        running[0].join()


def _in_executor(thread: threading.Thread) -> bool:
    work = getattr(thread, "_target", None) or type(thread)
    return str(getattr(work, "__module__", "")).startswith(_EXECUTORS)
