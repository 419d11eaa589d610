"""The fixed C++, and users' words made safe to stand beside it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

FOR_STAGES = ("values.hpp", "stage.hpp")
FOR_KERNELS = (*FOR_STAGES, "reductions.hpp", "random.hpp", "lanes.hpp")
"""The headers on which a printed kernel may rely."""


@cache
def fixed(name: str) -> str:
    """One of this package's headers."""
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def block(opening: str, lines: Iterable[str], closing: str = "") -> Iterator[str]:
    """The lines, indented, in braces."""
    yield f"{opening} {{".lstrip()
    yield from ("   " + line for line in lines)
    yield "}" + closing


def comment(text: str) -> str:
    """One line that the compiler ignores, whatever `text` holds."""
    shown = "".join(c if c.isprintable() else " " for c in text).rstrip()
    # A backslash at the end, also as a trigraph, would swallow the next line.
    return f"// {shown}" + "." * shown.endswith(("\\", "??/"))


def identifier(text: str) -> str:
    """The ASCII letters and digits of `text`, as words. It may be empty, or start with a digit."""
    return "_".join(re.findall("[A-Za-z0-9]+", text))[:48].rstrip("_")


def literal(text: str) -> str:
    """A C string. It holds no space, so that lines can be broken anywhere around it."""
    data = text.encode(errors="backslashreplace")
    plain = (chr(b) if re.fullmatch(r"[A-Za-z0-9_.-]", chr(b)) else f"\\{b:03o}" for b in data)
    return '"' + "".join(plain) + '"'
