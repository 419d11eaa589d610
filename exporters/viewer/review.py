"""Checking and optimising a program for the page: for a long one, beside the drawing of it.

The second process is a plain interpreter. A fork is unsafe under OpenMP and MPI, and
multiprocessing's other ways to start would run the user's script again.
"""

from __future__ import annotations

import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from tempfile import TemporaryFile
from typing import NamedTuple, TypeVar

from graphdh.ir.checks.finding import Findings
from graphdh.ir.checks.run import check
from graphdh.ir.errors import GraphdhError
from graphdh.ir.passes.pipeline import Optimized, optimize
from graphdh.ir.program import Program, walk

T = TypeVar("T")

MIN_OPS_FOR_A_PROCESS = 3000


class Review(NamedTuple):
    """Each is the result, or why it was refused."""

    findings: Findings | str
    optimised: Optimized | str


def _attempt(function: Callable[[Program], T], program: Program) -> T | str:
    try:
        return function(program)
    except GraphdhError as error:
        return str(error)


@contextmanager
def reviewing(program: Program) -> Iterator[Callable[[], Review]]:
    """Gives a function that returns the review, which may be under way meanwhile."""
    if sum(1 for _ in walk(program.body)) < MIN_OPS_FOR_A_PROCESS:
        yield lambda: _review(program)
        return
    command = [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    with _without_collection(), TemporaryFile() as given, TemporaryFile() as answer:
        pickle.dump(program, given)
        given.seek(0)
        process = subprocess.Popen(
            command, stdin=given, stdout=answer, stderr=subprocess.DEVNULL, env=environment
        )

        def result() -> Review:
            if process.wait():  # whatever went wrong there is better raised here
                return _review(program)
            answer.seek(0)
            return Review(*pickle.load(answer))

        try:
            yield result
        finally:
            process.kill()
            process.wait()


def _review(program: Program) -> Review:
    optimised = _attempt(optimize, program)
    changes = None if isinstance(optimised, str) else optimised.changes
    return Review(_attempt(partial(check, changes=changes), program), optimised)


def _serve() -> None:
    with _without_collection():
        pickle.dump(_review(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)


@contextmanager
def _without_collection() -> Iterator[None]:
    """The cycle collector would take a fifth of the time, to find that all is still in use."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
