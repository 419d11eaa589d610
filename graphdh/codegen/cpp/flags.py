"""The compiler and flags of an exported file, whose kernels may each have had their own.

A file is compiled by one command. That is the command of a kernel without fast math, if there is
one, and the file repeats its optimisation options as a pragma, so that they hold under any command.
A kernel with other options stands under a pragma of its own.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable
from itertools import pairwise

from graphdh.ir.errors import GraphdhError
from graphdh.ir.kernel import is_fast_math

Command = tuple[str, ...]

_FOR_LIBRARIES = ("-shared", "-fPIC")
_FOR_WHOLE_FILES = ("-fopenmp", "-fPIC", "-flto", "-fsanitize", "-fvisibility", "-fdiagnostics")
_LAST_ONE_COUNTS = ("-march=", "-std=")


class ConflictingFlags(GraphdhError, ValueError):
    pass


class Flags:
    def __init__(self, commands: Iterable[Command]) -> None:
        self._commands = sorted(dict.fromkeys(commands), key=is_fast_math)
        self._main = self._commands[0]
        self._options = _options(self._main)
        if len(programs := sorted({command[0] for command in self._commands})) > 1:
            raise ConflictingFlags(
                f"the kernels were built by {' and '.join(programs)}, and a file can have only one "
                "compiler: build them all with one"
            )
        if len({_macros(command) for command in self._commands}) > 1:
            raise ConflictingFlags(
                "the kernels were built with different -D, -U or -include flags, which hold for "
                "a whole file: give them all the same"
            )

    @property
    def command(self) -> str:
        """For a shell. It lacks the file's name."""
        others = (
            flag
            for command in self._commands[1:]
            for flag in command[1:]
            if flag not in (*self._main, *_options(command))
            and not flag.startswith(_LAST_ONE_COUNTS)
        )
        flags = (*self._main, *dict.fromkeys(others))
        return shlex.join(flag for flag in flags if flag not in _FOR_LIBRARIES)

    def preamble(self) -> str:
        """To stand before the first header."""
        lines = []
        if any(map(self.own_options, self._commands)):
            lines += ["#ifdef __clang__", '#error "only GCC can give each kernel its own flags"']
            lines.append("#endif")
        if self._has_pragma:
            lines += [
                "// The options with which the script built its kernels.",
                "#ifndef __clang__",
                "#pragma GCC push_options",
                _pragma(self._options),
                *(() if is_fast_math(self._main) else _REFUSING_FAST_MATH),
                "#endif",
            ]
        return "".join(f"{line}\n" for line in lines)

    def ending(self) -> str:
        return "#ifndef __clang__\n#pragma GCC pop_options\n#endif\n" * self._has_pragma

    def own_options(self, command: Command) -> tuple[str, ...]:
        """A kernel's optimisation options, if they are not those of the file."""
        return () if (options := _options(command)) == self._options else options

    def under(self, options: tuple[str, ...], definition: str) -> str:
        if not options:
            return definition
        opening = "#pragma GCC push_options\n#pragma GCC reset_options\n"
        return f"{opening}{_pragma(options)}\n{definition}#pragma GCC pop_options\n"

    @property
    def _has_pragma(self) -> bool:
        """pystencils' default asks for nothing that another command could break."""
        return self._options != ("-Ofast", "-ffast-math")


_REFUSING_FAST_MATH = (
    "#elif defined(__FAST_MATH__)",
    '#error "these kernels were built without fast math: use the command above"',
)


def _options(command: Command) -> tuple[str, ...]:
    """The flags that GCC can apply to one function. They say whether math is fast."""
    level = next((flag for flag in reversed(command) if flag.startswith("-O")), "-O0")
    switches = [
        flag for flag in command if flag.startswith("-f") and not flag.startswith(_FOR_WHOLE_FILES)
    ]
    math = "-ffast-math" if is_fast_math(command) else "-fno-fast-math"
    return level, *([] if math in switches else [math]), *switches


def _macros(command: Command) -> tuple[str, ...]:
    pairs = pairwise(command)
    takes_a_value = ("-D", "-U", "-include")
    return tuple(
        flag for before, flag in pairs if flag.startswith(takes_a_value) or before in takes_a_value
    )


def _pragma(options: tuple[str, ...]) -> str:
    if odd := next((each for each in options if not re.fullmatch(r"[\w=+.-]+", each)), None):
        raise ConflictingFlags(f"a kernel was built with {odd!r}, which no pragma can express")
    quoted = ", ".join(f'"{option}"' for option in options)
    return f"#pragma GCC optimize({quoted})"
