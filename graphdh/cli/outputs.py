"""The files that a command was asked to write."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from graphdh.cli.messages import complain
from graphdh.exporters.figure import Figure
from graphdh.exporters.files import require_writable, write_atomically
from graphdh.exporters.registry import Exporter, exporter_for, require_figure
from graphdh.ir.errors import GraphdhError
from graphdh.ir.program import Program
from graphdh.options import UsageError

if TYPE_CHECKING:
    from graphdh.ir.checks.finding import Finding


class Outputs:
    """Checked when they are added, so that a long run does not end in a typing error."""

    def __init__(self, arguments: Namespace, source: str | None = None) -> None:
        self.figure = Figure(arguments.view, tuple(arguments.hide), arguments.lines)
        self._files: dict[Path, tuple[str, Exporter | None]] = {}
        self._source = source and Path(source).resolve()
        paths = dict.fromkeys(arguments.outputs)
        # The trace goes first: every other file can be made from it later.
        for path in sorted(paths, key=lambda each: not each.lower().endswith(".json")):
            exporter_for(path)
            self.add(path)
        if not arguments.shows_picture:
            require_figure(paths, self.figure)

    def add(self, path: str, exporter: Exporter | None = None) -> None:
        """Without an `exporter`, its suffix picks one."""
        place = Path(path).absolute()  # the script may change directory
        if place.resolve() == self._source:
            raise UsageError(f"{path!r} is the input, and would be overwritten")
        if place in self._files:
            raise UsageError(f"{path!r} is named for two outputs")
        require_writable(path)
        self._files[place] = path, exporter

    def write(
        self, program: Program, say: Callable[[str], None], findings: Sequence[Finding] = ()
    ) -> bool:
        """Write each that can be written, with marks for the findings. False if one could not."""
        self.figure, written = replace(self.figure, findings=findings), []
        for place, (path, exporter) in self._files.items():
            try:
                write_atomically(place, (exporter or exporter_for(path, self.figure))(program))
                written.append(path)
            except GraphdhError as error:
                complain(error if isinstance(error, OSError) else f"cannot make {path!r}: {error}")
        if self.figure.hide:
            from graphdh.exporters.excerpt import unmatched_patterns

            for pattern in unmatched_patterns(program, self.figure):
                say(f"warning: nothing fits --hide {pattern!r}")
        if written:
            say(f"wrote {', '.join(written)}")
        return len(written) == len(self._files)
