"""The loops and branches around the instruction that a frame is running, read from its source."""

from __future__ import annotations

import ast
import linecache
import warnings
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache
from textwrap import dedent
from types import CodeType, FrameType
from typing import NamedTuple, TypeAlias

from graphdh.ir.ops import Construct, Syntax
from graphdh.recording.frame_values import length_of

_FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda
_Loop: TypeAlias = ast.For | ast.AsyncFor | ast.While
_COMPREHENSIONS = ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp
_COMPREHENSION_NAMES = "<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"
_MOST_LINES = 20
"""Of a statement's text."""
_OPTIONAL = Construct(Syntax.BRANCH, 0)
"""Code that may be skipped, though for no other branch."""


class _Span(NamedTuple):
    """Each end is a line and a column."""

    start: tuple[int, int]
    end: tuple[int, int]

    @classmethod
    def of(cls, node: ast.AST) -> _Span:
        if isinstance(node, ast.match_case):  # which has no position of its own
            return cls(cls.of(node.pattern).start, cls.of(node.body[-1]).end)
        at = vars(node)
        return cls((at["lineno"], at["col_offset"]), (at["end_lineno"], at["end_col_offset"]))

    def is_in(self, node: ast.AST) -> bool:
        other = _Span.of(node)
        return other.start <= self.start and self.end <= other.end


class _Enclosing(NamedTuple):
    """A construct as far as the source tells, which is the same for every frame."""

    construct: Construct
    iterable: ast.expr | None = None
    """Of a `for` statement. Its length in the frame gives the construct's `trips`."""


def constructs_around(frame: FrameType, resumes: bool) -> tuple[int, tuple[Construct, ...]]:
    """The column at which the frame's call ends, and what encloses it in its own function.

    There are none if the source is not at hand. If the call `resumes` a generator, it is part of
    each iteration of the `for` that draws on that.
    """
    code = frame.f_code
    line, last_line, column, last_column = _positions(code, id(code))[frame.f_lasti // 2]
    if line is None or last_line is None or column is None or last_column is None:
        return 0, ()
    span = _Span((line, column), (last_line, last_column))
    in_comprehension = code.co_name in _COMPREHENSION_NAMES
    return last_column, tuple(
        replace(construct, trips=length_of(iterable, frame)) if iterable else construct
        for construct, iterable in _source(code.co_filename).around(span, in_comprehension, resumes)
    )


@lru_cache(maxsize=64)
def _positions(code: CodeType, _identity: int) -> list[tuple[int | None, ...]]:
    """Code objects may be equal though their columns differ."""
    return list(code.co_positions())


_SOURCES: dict[str, _Source] = {}


def syntax_tree(file: str) -> ast.Module:
    """Empty if the file has no source, or has changed so that it does not parse."""
    return _source(file).tree


def _source(file: str) -> _Source:
    lines = linecache.getlines(file)
    if file not in _SOURCES or _SOURCES[file].lines is not lines:
        _SOURCES[file] = _Source(lines)
    return _SOURCES[file]


class _Source:
    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
        self.around = cache(self._around)
        self._exits, self._loop = cache(_exits), cache(_loop)
        with warnings.catch_warnings(action="ignore"):  # Python has given them already.
            try:
                self.tree = ast.parse("".join(lines))
            except (SyntaxError, ValueError):  # The file has changed since it was run.
                self.tree = ast.Module([], [])

    def _around(self, span: _Span, in_comprehension: bool, resumes: bool) -> list[_Enclosing]:
        found: list[Construct | _Loop] = []
        tries: list[int] = []
        node: ast.AST = self.tree
        while step := _child_at(node, span):
            part, child = step
            if isinstance(node, _FUNCTIONS) and part == "body":
                found.clear()
            elif isinstance(node, _COMPREHENSIONS) and in_comprehension:
                found.clear()  # It has a frame of its own.
            elif isinstance(node, ast.Try) and part == "body":
                tries.append(node.lineno)
            found += self._between(node, part, child, resumes)
            node = child
        if resumes and isinstance(node, _Loop):
            found.append(node)
        return [
            _Enclosing(each) if isinstance(each, Construct) else self._loop(each, tuple(tries))
            for each in found
        ]

    def _between(
        self, node: ast.AST, part: str, child: ast.AST, resumes: bool
    ) -> Iterator[Construct | _Loop]:
        """What is entered on the way from a node to the child that is in its field `part`."""
        line = _Span.of(child).start[0]
        match node, part:
            case (ast.For() | ast.AsyncFor(), "iter") if resumes:
                yield node
            case (ast.For() | ast.AsyncFor() | ast.While(), "body" | "test"):
                yield node
            case (ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp(), _):
                if part != "generators":
                    source = node.generators[0]
                    header = f"for {ast.unparse(source.target)} in {ast.unparse(source.iter)}"
                    yield Construct(Syntax.LOOP, node.lineno, header)
            case (ast.If() | ast.IfExp(), "body" | "orelse"):
                yield Construct(Syntax.BRANCH, node.lineno, arm=int(part == "orelse"))
            case (ast.Match(), "cases"):
                yield Construct(Syntax.BRANCH, node.lineno, arm=line - node.lineno)
            case (ast.Try(), "handlers" | "orelse") | (ast.For() | ast.While(), "orelse"):
                yield _OPTIONAL
            case (ast.BoolOp(), _) if child is not node.values[0]:
                yield _OPTIONAL
        if isinstance(child, ast.stmt):
            exits = [each for each in self._exits(node, part) if each.lineno < line]
            yield from dict.fromkeys(map(_branch_after, exits))
            if not hasattr(child, "body") and not isinstance(child, ast.Match):
                yield from self._statement(child)

    def _statement(self, node: ast.stmt) -> Iterator[Construct]:
        lines = self.lines[node.lineno - 1 : node.end_lineno]
        if len(lines) > 1:
            text = dedent("".join(lines[:_MOST_LINES])).rstrip() + " …" * (len(lines) > _MOST_LINES)
            yield Construct(Syntax.STATEMENT, node.lineno, text)


def _loop(node: _Loop, tries: tuple[int, ...]) -> _Enclosing:
    """`tries` are the lines of each `try` around the call. One around the loop expects its end."""
    if isinstance(node, ast.While):
        return _Enclosing(Construct(Syntax.LOOP, node.lineno, f"while {ast.unparse(node.test)}"))
    target = ast.unparse(node.target).removeprefix("(").removesuffix(")")
    header = f"for {target} in {ast.unparse(node.iter)}"
    loop = Construct(
        Syntax.LOOP,
        node.lineno,
        header,
        runs_out=all(line > node.lineno for line in tries) and not any(map(_may_end, node.body)),
        is_literal=_is_literal(node.iter),
    )
    return _Enclosing(loop, node.iter)


def _is_literal(iterable: ast.expr) -> bool:
    """As `range(3)` and `(u, v)` are."""
    if isinstance(iterable, ast.Call):
        return all(isinstance(each, ast.Constant) for each in iterable.args)
    return isinstance(iterable, ast.Tuple | ast.List)


def _may_end(node: ast.AST, in_inner_loop: bool = False) -> bool:
    """Whether it may end the loop around it. A generator may be dropped at any `yield`."""
    if isinstance(node, ast.Return | ast.Raise | ast.Yield | ast.YieldFrom):
        return True
    if isinstance(node, (ast.Break, *_FUNCTIONS)):
        return isinstance(node, ast.Break) and not in_inner_loop
    inner = node.body if isinstance(node, _Loop) else []
    children = ast.iter_child_nodes(node)
    return any(_may_end(child, in_inner_loop or child in inner) for child in children)


def _child_at(node: ast.AST, span: _Span) -> tuple[str, ast.AST] | None:
    """The node just below that holds the span, and the field that it is in."""
    for part, value in ast.iter_fields(node):
        children = value if isinstance(value, list) else [value]
        if children and isinstance(children[0], ast.stmt):  # A body may be very long.
            after = bisect_right(children, span.start, key=lambda each: _Span.of(each).start)
            children = children[after - 1 : after]
        for child in children:
            has_span = hasattr(child, "end_lineno") or isinstance(child, ast.match_case)
            if has_span and span.is_in(child):
                return part, child
    return None


def _exits(node: ast.AST, part: str) -> list[ast.stmt]:
    """The statements of a body that may skip the rest of it."""
    return list(filter(_may_leave, getattr(node, part)))


def _branch_after(statement: ast.stmt) -> Construct:
    """What follows an `if` that ends in `return` or `continue` is as good as its `else`."""
    if isinstance(statement, ast.If) and isinstance(statement.body[-1], ast.Return | ast.Continue):
        return Construct(Syntax.BRANCH, statement.lineno, arm=1)
    return _OPTIONAL


def _may_leave(node: ast.AST, in_loop: bool = False) -> bool:
    if isinstance(node, ast.Return) or (isinstance(node, ast.Continue) and not in_loop):
        return True
    if isinstance(node, (*_FUNCTIONS, ast.expr)):
        return False
    in_loop = in_loop or isinstance(node, _Loop)
    return any(_may_leave(child, in_loop) for child in ast.iter_child_nodes(node))
