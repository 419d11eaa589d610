"""`graphdh run`."""

from __future__ import annotations

import gc
import os
import sys
import time
import traceback
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING

from graphdh.cli.conclusion import Conclusion
from graphdh.cli.messages import complain, say
from graphdh.cli.mistakes import likely_mistakes
from graphdh.cli.script import Script, exit_status
from graphdh.ir.collector import without_collection
from graphdh.ir.errors import GraphdhError
from graphdh.ir.ops import Site
from graphdh.ir.printer import format_site
from graphdh.mpi.launcher import is_first_rank
from graphdh.options import UsageError

if TYPE_CHECKING:
    from graphdh.tracing import Trace


def run(arguments: Namespace) -> int:
    try:
        return _run(arguments)
    except GraphdhError:
        if arguments.mpi and not is_first_rank():
            time.sleep(1)  # The root says the same, unless the launcher ends it for our failure.
            return 2
        raise


def _run(arguments: Namespace) -> int:
    is_module = arguments.module is not None
    command = (arguments.module or []) + arguments.script
    script = Script(command[1:] if command[:1] == ["--"] else command, is_module)
    conclusion = Conclusion(arguments, source=None if is_module else script.name)
    options = conclusion.options
    if options.mpi:
        from graphdh.mpi import ending, results
    for warning in likely_mistakes(arguments, script):
        say(f"warning: {warning}")

    with nullcontext() if "pystencils" in sys.modules else _lasting():
        from graphdh.tracing import Trace  # imports pystencils, which a refusal need not wait for

    # A loop on bare arrays can stand alone only if the script is seen not to write them.
    exports_loop = any(path.lower().endswith((".cpp", ".cu")) for path in arguments.outputs)
    process, trace = os.getpid(), Trace(options, quiet=True, compares=exports_loop)
    error = _raised(script, trace)
    outcome = partial(_status, error, trace)
    if os.getpid() != process:  # a child that the script forked
        return outcome()
    status = ending.reported(outcome, _last_line(error)) if options.mpi else outcome()
    with suppress(ValueError, OSError):  # the script may have closed it
        sys.stdout.flush()
    snapshot = trace._snapshot()
    program = snapshot.program(script.title)
    if options.mpi:
        if (gathered := results.gathered_program(program)) is None:
            return status
        program = gathered
    if isinstance(error, UsageError) and not snapshot.items:
        return status
    remarks = results.summary(program) if options.mpi else ()
    verdict = conclusion.draw(program, snapshot.replay, remarks)
    return status or verdict


@contextmanager
def _lasting() -> Iterator[None]:
    """Keep the collector off all that exists when the block ends.

    Walking over SymPy's objects again and again takes about as long as all of graphdh's start-up.
    """
    with without_collection():
        try:
            yield
        finally:
            gc.freeze()


def _raised(script: Script, trace: Trace) -> BaseException | None:
    try:
        with trace:
            script.run()
    except BaseException as error:
        return error
    return None


def _status(error: BaseException | None, trace: Trace) -> int:
    """Say how the script ended, and give the exit status for that."""
    if not isinstance(error, GraphdhError):
        return 0 if error is None else exit_status(error)
    complain(error)
    return 2 if isinstance(error, UsageError) and not trace._snapshot().items else 1


def _last_line(error: BaseException | None) -> str:
    """The script's line that raised."""
    from graphdh.recording.sites import is_users

    frames = traceback.walk_tb(error.__traceback__ if error else None)
    sites = [Site(frame.f_code.co_filename, line) for frame, line in frames if is_users(frame)]
    return format_site(sites[-1]) if sites else ""
