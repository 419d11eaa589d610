"""Loops over `iterate` that take their block for the whole domain, as a serial script may.

    for block in dh.iterate(ghost_layers=False):
        block["u"][:, 0] = 1                    a heater at the floor, and not in every block
        block["v"][...] /= block["v"].max()     the domain's maximum

Such a loop gets the whole domain. That always gives the serial result, but its reads are
collective and send what they read. So it is done only where the source shows the need, and never
for a script that knows of ranks: that one may mean a block, or iterate on one rank alone.
"""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator
from functools import lru_cache
from itertools import takewhile
from types import CodeType, FrameType

from graphdh.recording.constructs import syntax_tree
from graphdh.recording.sites import calling_frames, is_users

_OF_RANKS = frozenset(
    ("is_root", "world_rank", "reduce_float_sequence", "reduce_int_sequence", "mpi4py", "parallel")
)
_ACROSS_CELLS = frozenset(
    (
        *("sum", "prod", "mean", "average", "median", "std", "var", "min", "max", "amin", "amax"),
        *("nansum", "nanmean", "nanmin", "nanmax", "ptp", "any", "all", "count_nonzero", "norm"),
        *("argmin", "argmax", "argwhere", "nonzero", "histogram", "cumsum", "sort", "tolist"),
        *("roll", "flip", "fliplr", "flipud", "diff", "gradient", "ravel"),
        *("linspace", "arange", "indices", "fromfunction"),
    )
)


def means_whole_domain(frame: FrameType, dim: int) -> bool:
    """For the `iterate` that the frame is calling."""
    if not _depends_on_the_cut(frame.f_code, frame.f_lineno, dim):
        return False
    return not any(_knows_of_ranks(each.f_code) for each in calling_frames(frame) if is_users(each))


@lru_cache(maxsize=256)
def _depends_on_the_cut(code: CodeType, line: int, dim: int) -> bool:
    nodes = list(ast.walk(syntax_tree(code.co_filename)))
    if not nodes[1:] or code.co_name == "iterate":  # There is no source, or it is a subclass's.
        return False
    loops = [node for node in nodes if any(_spans(each, line) for each in _iterables(node))]
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef)]
    # Without a loop, as in `next(dh.iterate())`, there is no telling where the block goes.
    return not loops or any(_looks_past_cell(node, dim) for node in _reached(loops, functions))


def _iterables(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.For):
        return [node.iter]
    return [each.iter for each in getattr(node, "generators", ())]


def _spans(node: ast.expr, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or line)


def _reached(loops: list[ast.AST], functions: list[ast.FunctionDef]) -> Iterator[ast.AST]:
    """The nodes of the loops' bodies, and of the functions of the file that those name."""
    left, seen = list(loops), set[ast.AST](each for loop in loops for each in _iterables(loop))
    while left:
        if (node := left.pop()) not in seen:
            seen.add(node)
            yield node
            left += ast.iter_child_nodes(node)
            left += (each for each in functions if each.name == _name(node))


def _looks_past_cell(node: ast.AST, dim: int) -> bool:
    match node:
        case ast.Call(keywords=[ast.keyword("axis", axis)]) if ast.unparse(axis) == "-1":
            return False  # That is the axis of a cell's values.
        case ast.Call(ast.Name(name)):
            return name in _ACROSS_CELLS and not hasattr(builtins, name)
        case ast.Call(ast.Attribute(attr=name)):
            return name in _ACROSS_CELLS
        case ast.Attribute(attr="fft" | "flat" | "mgrid" | "ogrid"):
            return True
        case ast.Subscript(slice=ast.Tuple(parts)):
            leading = takewhile(lambda part: ast.unparse(part) != "...", parts[:dim])
            return any(ast.unparse(part) != ":" for part in leading)
        case ast.Subscript(slice=ast.Slice() as part):
            return ast.unparse(part) != ":"
        case ast.Subscript(array, index, context):
            # A row. Loading one from a name is more likely `shape[0]` or the like.
            is_row = ast.unparse(index).lstrip("-").isdigit()
            return is_row and (isinstance(context, ast.Store) or isinstance(array, ast.Subscript))
    return False


@lru_cache(maxsize=256)
def _knows_of_ranks(code: CodeType) -> bool:
    """Whether its file does."""
    nodes = ast.walk(syntax_tree(code.co_filename))
    return any(_name(node).partition(".")[0] in _OF_RANKS for node in nodes)


def _name(node: ast.AST) -> str:
    match node:
        case ast.Name(name) | ast.Attribute(attr=name) | ast.alias(name):
            return name
        case ast.ImportFrom(module):
            return module or ""
        case ast.keyword(value=ast.Constant(False)):
            return ""
        case ast.keyword(argument):
            return argument or ""
    return ""
