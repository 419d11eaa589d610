"""The files that a command was asked to write."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from graphdh.cli.messages import complain
from graphdh.exporters.files import require_writable, write_atomically
from graphdh.exporters.registry import Exporter, exporter_for
from graphdh.ir.errors import GraphdhError
from graphdh.ir.program import Program
from graphdh.options import UsageError


class Outputs:
    """Checked when they are added, so that a long run does not end in a typing error."""

    def __init__(self, paths: Sequence[str], source: str | None = None) -> None:
        self._files: dict[Path, tuple[str, Exporter]] = {}
        self._source = source and Path(source).resolve()
        # The trace goes first: every other file can be made from it later.
        for path in sorted(dict.fromkeys(paths), key=lambda p: not p.lower().endswith(".json")):
            self.add(path, exporter_for(path))

    def add(self, path: str, exporter: Exporter) -> None:
        place = Path(path).absolute()  # the script may change directory
        if place.resolve() == self._source:
            raise UsageError(f"{path!r} is the input, and would be overwritten")
        if place in self._files:
            raise UsageError(f"{path!r} is named for two outputs")
        require_writable(path)
        self._files[place] = path, exporter

    def write(self, program: Program, say: Callable[[str], None]) -> bool:
        """Write each that can be written. False if one could not."""
        written = []
        for place, (path, exporter) in self._files.items():
            try:
                write_atomically(place, exporter(program))
                written.append(path)
            except GraphdhError as error:
                complain(error if isinstance(error, OSError) else f"cannot make {path!r}: {error}")
        if written:
            say(f"wrote {', '.join(written)}")
        return len(written) == len(self._files)
