"""`graphdh report`: many traces, one table."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context
from pathlib import Path

from rich.console import Console
from rich.progress import track

from graphdh.cli.messages import complain, say
from graphdh.exporters.files import require_writable, write_atomically
from graphdh.exporters.table import to_csv
from graphdh.graph import load
from graphdh.ir.errors import GraphdhError
from graphdh.ir.program import walk
from graphdh.ir.totals import COUNTS
from graphdh.options import UsageError

_SPAWN = get_context("spawn")  # the progress bar has a thread, which a fork could catch in a lock
_TOTALS = (*COUNTS, "peak_bytes")
_COLUMNS = (
    *("trace", "script", "errors", "notes", "fallbacks", "seconds"),
    *_TOTALS,
    *(f"optimized_{key}" for key in _TOTALS),
    *("native_kernel_calls", "warnings"),
)


def report(arguments: Namespace) -> int:
    if arguments.output:
        if Path(arguments.output).suffix.lower() != ".csv":
            raise UsageError(f"the table is CSV, so {arguments.output!r} should end in .csv")
        require_writable(arguments.output)
    paths, console = arguments.traces, Console(stderr=True)
    results = list(
        track(
            _rows(paths),
            "reading",
            len(paths),
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
    )
    rows = [result for result in results if isinstance(result, dict)]
    for result in results:
        if isinstance(result, str):
            complain(result)
    if rows and arguments.output:
        write_atomically(arguments.output, to_csv(_COLUMNS, rows))
        say(f"wrote {arguments.output}, with {len(rows):,} of {len(paths):,} traces")
    elif rows:
        sys.stdout.write(to_csv(_COLUMNS, rows).removeprefix("\ufeff"))
    return 0 if len(rows) == len(paths) else 2


def _rows(paths: list[str]) -> Iterator[dict[str, object] | str]:
    if len(paths) == 1:
        yield _row(paths[0])
        return
    with ProcessPoolExecutor(min(len(paths), os.cpu_count() or 1), _SPAWN) as pool:
        for path, future in [(path, pool.submit(_row, path)) for path in paths]:
            try:
                yield future.result()
            except BrokenProcessPool:  # a worker was killed, which takes the others' work along
                yield _alone(path)


def _alone(path: str) -> dict[str, object] | str:
    with ProcessPoolExecutor(1, _SPAWN) as pool:
        try:
            return pool.submit(_row, path).result()
        except BrokenProcessPool:
            return f"the process that read {path!r} was killed"


def _row(path: str) -> dict[str, object] | str:
    """The trace's row, or why there is none."""
    try:
        graph = load(path)
        found = graph.report()
    except GraphdhError as error:
        return str(error) if repr(path) in str(error) else f"{path!r}: {error}"
    severities = [finding["severity"] for finding in found["findings"]]
    seconds = sum((op.seconds or 0) * times for op, times in walk(graph.program.body))
    return {
        "trace": path,
        "script": graph.program.title,
        "errors": severities.count("error"),
        "warnings": severities.count("warning"),
        "notes": severities.count("note"),
        "fallbacks": len(found["fallbacks"]),
        "seconds": float(f"{seconds:.3g}"),
        **found["recorded"],
        **{f"optimized_{key}": value for key, value in found["optimized"].items()},
        "native_kernel_calls": found["executed"].get("native_kernel_calls"),
    }
