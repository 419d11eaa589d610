"""Checking and optimising a program for the viewer: for a long one, beside the drawing of it.

The second process is a plain interpreter. A fork is unsafe under OpenMP and MPI, and
multiprocessing's other ways to start would run the user's script again. This file stands outside
the viewer's package so that the second process need not import that.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from tempfile import TemporaryFile
from typing import IO, TypeVar

from graphdh.ir.checks.finding import Findings
from graphdh.ir.checks.run import check
from graphdh.ir.collector import without_collection
from graphdh.ir.errors import GraphdhError
from graphdh.ir.passes.pipeline import Optimized, optimize
from graphdh.ir.program import Program, walk

T = TypeVar("T")

MIN_OPS_FOR_A_PROCESS = 3000
_READY = b"optimised"


class Review:
    """Ask for `optimised`, and then for `findings`. Each is the result, or why it was refused."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._optimised: Optimized | str = ""

    def optimised(self) -> Optimized | str:
        self._optimised = _attempt(optimize, self._program)
        return self._optimised

    def findings(self) -> Findings | str:
        result = self._optimised
        changes = None if isinstance(result, str) or result.skipped else result.changes
        return _attempt(partial(check, changes=changes), self._program)


class _ReviewUnderWay(Review):
    """Whatever goes wrong in the other process is done again here, where it can be raised.

    The optimised program comes by file, since a full pipe would keep the checks waiting.
    """

    def __init__(self, program: Program, pipe: IO[bytes], file: IO[bytes]) -> None:
        super().__init__(program)
        self._pipe, self._file = pipe, file

    def optimised(self) -> Optimized | str:
        if self._pipe.read(len(_READY)) != _READY:
            return super().optimised()
        self._file.seek(0)
        optimised: Optimized | str = pickle.load(self._file)
        self._optimised = optimised
        return optimised

    def findings(self) -> Findings | str:
        try:
            found: Findings | str = pickle.load(self._pipe)
        except (EOFError, pickle.UnpicklingError):
            return super().findings()
        return found


@contextmanager
def reviewing(program: Program) -> Iterator[Review]:
    if sum(1 for _ in walk(program.body)) < MIN_OPS_FOR_A_PROCESS:
        yield Review(program)
        return
    with TemporaryFile() as given, TemporaryFile() as answer:
        pickle.dump(program, given)
        given.seek(0)
        code = f"from {__name__} import _serve; _serve({answer.fileno()})"
        with subprocess.Popen(
            [sys.executable, "-P", "-c", code],
            stdin=given,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pass_fds=[answer.fileno()],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        ) as process:
            try:
                assert process.stdout
                yield _ReviewUnderWay(program, process.stdout, answer)
            finally:
                process.kill()


def _attempt(function: Callable[[Program], T], program: Program) -> T | str:
    try:
        return function(program)
    except GraphdhError as error:
        return str(error)


def _serve(descriptor: int) -> None:
    with without_collection(), sys.stdout.buffer as pipe:
        review = Review(pickle.load(sys.stdin.buffer))
        with os.fdopen(descriptor, "wb") as file:
            pickle.dump(review.optimised(), file)
        pipe.write(_READY)
        pipe.flush()
        pickle.dump(review.findings(), pipe)
