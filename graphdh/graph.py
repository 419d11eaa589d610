"""A recorded run, and all that can be asked of it. Nothing here imports pystencils."""

from __future__ import annotations

import os
import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from graphdh.exporters import registry
from graphdh.exporters.figure import WHOLE_RUN, Figure
from graphdh.ir.errors import GraphdhError
from graphdh.ir.printer import format_program
from graphdh.ir.program import Program
from graphdh.options import Options

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

    from graphdh.ir.checks.finding import Findings
    from graphdh.ir.passes.changes import Change
    from graphdh.ir.passes.pipeline import Skipped
    from graphdh.ir.passes.protocol import Pass
    from graphdh.schedule import Schedule
    from graphdh.summary.replay import Replay


class Graph:
    """A snapshot: calls made after it was taken are not in it."""

    def __init__(
        self,
        program: Program,
        changes: Sequence[Change] = (),
        skipped: Sequence[Skipped] = (),
        *,
        replay: Replay | None = None,
    ) -> None:
        self.program = program
        self.changes = tuple(changes)
        """What each pass changed, if `optimize` made this graph."""
        self.skipped = tuple(skipped)
        """The passes that ran out of their budget then."""
        self._replay = replay

    def to_networkx(self) -> nx.MultiDiGraph[str]:
        """Op nodes and data nodes, with each loop's body once."""
        from graphdh.ir.dataflow import rolled_graph

        return rolled_graph(self.program)

    def unrolled(self) -> nx.MultiDiGraph[str]:
        """The acyclic graph with a node for each execution."""
        from graphdh.ir.dataflow import unrolled_graph

        return unrolled_graph(self.program)

    def check(self, ignore: Collection[str] = ()) -> Findings:
        """Mistakes and waste, errors first. `ignore` holds "code" or "code:array"."""
        from graphdh.ir.checks.run import check

        return check(self.program, [ignore] if isinstance(ignore, str) else ignore)

    def optimize(
        self, passes: Sequence[str | Pass] | None = None, outputs: Collection[str] | None = None
    ) -> Graph:
        """The graph after all passes, or these. Every array stays live unless `outputs` says."""
        from graphdh.ir.passes.pipeline import optimize

        optimized = optimize(
            self.program,
            [passes] if isinstance(passes, str) else passes,
            [outputs] if isinstance(outputs, str) else outputs,
        )
        return Graph(optimized.program, optimized.changes, optimized.skipped)

    def schedule(self, streams: int = 2, **options: Any) -> Schedule:
        """The ops placed on the host, the streams and the copy engines."""
        from graphdh.schedule import schedule

        return schedule(self.program, streams=streams, **options)

    def to_dataframe(self) -> pd.DataFrame:
        """One row for each op, as in the `.csv` export. Needs pandas."""
        from graphdh.exporters.table import COLUMNS, rows

        try:
            import pandas as pd
        except ImportError as error:
            raise ImportError("to_dataframe needs pandas: pip install pandas") from error
        return pd.DataFrame(rows(self.program), columns=list(COLUMNS))

    def summary(self) -> str:
        """What `graphdh run` prints at the end. Of a fast run, that includes whether it paid."""
        from graphdh.summary.text import summary

        options = self._replay.options if self._replay else Options(fast=self.program.fast)
        return summary(self.program, self._replay, replace(options, check=False))

    def report(self, check: bool = True) -> dict[str, Any]:
        """What `graphdh run --report` writes; without `check`, it lists no findings."""
        from graphdh.report import report

        return report(self.program, self.check() if check else ())

    def export(
        self,
        path: str | os.PathLike[str],
        view: str = "run",
        hide: Collection[str] = (),
        lines: bool = True,
    ) -> None:
        """Write the format that the suffix names. If that fails, the old file stays.

        A picture or a listing can show one "step" alone, `hide` what fits a shell pattern, and
        leave out the script's `lines`.
        """
        from graphdh.exporters.excerpt import unmatched_patterns

        figure = Figure(view, (hide,) if isinstance(hide, str) else tuple(hide), lines)
        registry.export(self.program, path, figure)
        for pattern in unmatched_patterns(self.program, figure):
            warnings.warn(f"nothing to hide fits {pattern!r}", stacklevel=2)

    def __eq__(self, other: object) -> bool:
        return self.program == other.program if isinstance(other, Graph) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.program)

    def __str__(self) -> str:
        return format_program(self.program)

    def __repr__(self) -> str:
        return listing(self.program)

    def _repr_svg_(self) -> str | None:
        try:
            svg = registry.exporter_for(".svg")(self.program)
        except GraphdhError:  # Jupyter then shows the listing
            return None
        return svg.decode() if isinstance(svg, bytes) else svg


def load(path: str | os.PathLike[str]) -> Graph:
    """Open a saved trace."""
    from graphdh.ir import trace_file

    return Graph(trace_file.load(path))


def listing(program: Program, figure: Figure = WHOLE_RUN, most: int = 40) -> str:
    """The `.txt` export, with its middle left out if it is long."""
    from graphdh.exporters import text

    lines = text.export(program, figure).strip("\n").splitlines() or ["no calls"]
    if len(lines) > most:
        lines[most // 4 : -(3 * most // 4)] = [f"... {len(lines) - most:,} more lines ..."]
    return "\n".join(lines)
