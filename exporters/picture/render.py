"""Runs Graphviz in a process of its own, so that neither a crash nor a long layout is ours."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from graphdh.exporters.picture.diagram import Diagram
from graphdh.exporters.picture.dot import positioned, unframed
from graphdh.exporters.picture.layout import placed
from graphdh.ir.errors import GraphdhError

TIME_LIMIT_SECONDS = 60
_PNG_DPI = 144


class RenderError(GraphdhError, RuntimeError):
    pass


def require_graphviz() -> None:
    if not any(_renderers()):
        raise RenderError(
            "cannot draw a picture with neither `dot` on PATH nor pygraphviz: install Graphviz, "
            "as with `apt install graphviz` or `conda install -c conda-forge graphviz` "
            "(.dot and .json need none)"
        )


def rendered(diagram: Diagram, file_format: str) -> bytes:
    """The picture as "svg", "png" or "pdf"; the same bytes each time, on one machine."""
    require_graphviz()
    for name, command in _renderers():
        try:
            places = placed(diagram, _run(command, "dot", "json0", unframed(diagram)))
            source = positioned(diagram, places, _PNG_DPI if file_format == "png" else None)
            return _without_stamps(_run(command, "nop2", file_format, source), file_format)
        except subprocess.TimeoutExpired:
            cause = f"{name} took over {TIME_LIMIT_SECONDS} s"
            break
        except OSError as error:
            cause = f"{name} failed: {error}"
    raise RenderError(f"cannot draw the {file_format} picture: {cause} (.dot needs no Graphviz)")


def _run(command: list[str], engine: str, file_format: str, source: str) -> bytes:
    run = subprocess.run(
        [*command, "-K", engine, "-T", file_format],
        input=source.encode(),
        capture_output=True,
        timeout=TIME_LIMIT_SECONDS,
        env={**os.environ, "SOURCE_DATE_EPOCH": "0"},
        check=False,
    )
    if run.returncode or not run.stdout:
        said = run.stderr.decode(errors="replace").strip().splitlines()
        raise ChildProcessError(said[-1] if said else f"exit status {run.returncode}")
    return run.stdout


def _renderers() -> Iterator[tuple[str, list[str]]]:
    if dot := shutil.which("dot"):
        yield "dot", [dot]
    if find_spec("pygraphviz"):
        yield "pygraphviz", [sys.executable, "-P", str(Path(__file__).with_name("bundled_dot.py"))]


def _without_stamps(content: bytes, file_format: str) -> bytes:
    if file_format == "svg":  # comments hold the version; titles, shown as tooltips, only ids
        return re.sub(rb"(?s)(<!--.*?-->|<title>.*?</title>)\n?", b"", content)
    if file_format == "pdf":  # blanked rather than cut, as a PDF indexes itself by offset
        return re.sub(rb"/CreationDate \(D:[^)]*\)", lambda date: b" " * len(date[0]), content)
    return content
