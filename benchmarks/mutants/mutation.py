"""Makes the mutants of a script, and one source that holds them all.

A *target* is a statement that makes an exchange, a swap, a boundary call or a transfer, or a `for`
or an `if` that holds nothing else. Targets are told by the examples' own names, and not by graphdh.
"""

import ast
import re
from copy import deepcopy
from itertools import combinations
from typing import NamedTuple

KINDS = {
    "exchange": r"(\w+\.)?exchange\w*\(|wrap\(|each\(data|layers\[0\], layers\[-1\] =",
    "swap": r"[\w.]+\.swap\(|stream\(data|\(?(\w+), (\w+)\)? = \(?\2, \1\)?$",
    "boundary": r"(walls?|boundaries)\(",
    "transfer": r"[\w.]+\.((all_)?to_[cg]pu|upload)\(",
}
_FUNCTIONS = (ast.Module, ast.FunctionDef)


class Mutant(NamedTuple):
    kind: str
    change: str
    line: int
    description: str
    scope: int
    """Which function, or the module, in the order of `ast.walk`."""
    body: list[ast.stmt]
    """That scope's statements."""


def kind_of(statement):
    if isinstance(statement, ast.For | ast.If):
        # The first line of `for axis in ...: layers = ...; layers[0], ... = ...` only takes a view.
        inner = [each for each in statement.body if "swapaxes" not in ast.unparse(each)]
        kinds = set(map(kind_of, inner))
        return kinds.pop() if len(kinds) == 1 else None
    text = ast.unparse(statement)
    return next((kind for kind, pattern in KINDS.items() if re.match(pattern, text)), None)


def scopes(tree):
    return [node for node in ast.walk(tree) if isinstance(node, _FUNCTIONS)]


def mutants(tree):
    """Each distinct one."""
    found = []
    for number, scope in enumerate(scopes(tree)):
        seen = {_text(scope.body)}
        for *label, body in _in_block(scope.body, everywhere=False):
            if _text(body) not in seen:
                seen.add(_text(body))
                found.append(Mutant(*label, number, body))
    return found


def _in_block(block, everywhere):
    """Gives (kind, change, line, description, block). In a loop's body, a target moves to every
    other place. Elsewhere it changes places with the statement before it or after it."""
    for index, statement in enumerate(block):
        rest, line = block[:index] + block[index + 1 :], statement.lineno
        text = _head(statement)
        if kind := kind_of(statement):
            yield kind, "drop", line, f"drop `{text}`", rest or [ast.Pass()]
            yield kind, "repeat", line, f"repeat `{text}`", _inserted(block, index, statement)
            for place in range(len(block)) if everywhere else (index - 1, index + 1):
                if 0 <= place < len(block) and not _is_fixed(block[place]):
                    where = f"{'before' if place < index else 'after'} `{_head(block[place])}`"
                    moved = _inserted(rest, place, statement)
                    yield kind, "move", line, f"move `{text}` {where}", moved
        for other in _with_arguments_exchanged(statement):
            changed = _inserted(rest, index, other)
            yield "arguments", "exchange", line, f"write `{_head(other)}`", changed
        if isinstance(statement, ast.For | ast.If) and not (kind and len(statement.body) == 1):
            is_loop = isinstance(statement, ast.For) and not kind
            for *label, body in _in_block(statement.body, everywhere=is_loop):
                yield *label, _inserted(rest, index, _with_body(statement, body))
            for position, inner in enumerate(statement.body if is_loop else ()):
                if inner_kind := kind_of(inner):
                    loop = _with_body(statement, [s for s in statement.body if s is not inner])
                    first = position < len(statement.body) / 2
                    label = (
                        inner_kind,
                        "move",
                        inner.lineno,
                        f"move `{_head(inner)}` out of its loop",
                    )
                    pair = [inner, loop] if first else [loop, inner]
                    yield *label, [*block[:index], *pair, *block[index + 1 :]]


def _with_arguments_exchanged(statement):
    """Of a swap, and of a kernel that is given its arrays by keyword."""
    call = statement.value if isinstance(statement, ast.Expr) else None
    if kind_of(statement) == "swap" and isinstance(call, ast.Call) and len(call.args) == 2:
        yield ast.Expr(ast.Call(call.func, call.args[::-1], call.keywords))
    elif isinstance(call, ast.Call) and not call.args:
        for first, second in combinations(range(len(call.keywords)), 2):
            other = deepcopy(statement)
            one, another = other.value.keywords[first], other.value.keywords[second]
            one.value, another.value = another.value, one.value
            yield other


def _is_fixed(statement):
    """Moving a call across it makes no sense, or no difference."""
    return isinstance(statement, ast.Return | ast.Global | ast.FunctionDef)


def _inserted(block, index, statement):
    return [*block[:index], statement, *block[index:]]


def _with_body(statement, body):
    other = deepcopy(statement)
    other.body = body
    return other


def _head(statement):
    return " ".join(ast.unparse(statement).split())[:60]


def _text(block):
    return "\n".join(map(ast.unparse, block))


def all_in_one(tree, found):
    """A source that calls `choose(numbers)` where those mutants first differ from the script, and
    goes on as the one whose number is then in `MUTANT[0]`. Loops hold no such call."""
    tree = deepcopy(tree)
    for number, scope in reversed(list(enumerate(scopes(tree)))):
        original = _texts(scopes(ast.parse(ast.unparse(tree)))[number].body)
        starts = {}
        for index, mutant in enumerate(found):
            if mutant.scope == number:
                pairs = enumerate(zip(_texts(mutant.body), [*original, None], strict=False))
                start = next((n for n, (a, b) in pairs if a != b), len(mutant.body))
                starts.setdefault(start, []).append(index)
        for start in sorted(starts, reverse=True):
            tail = scope.body[start:]
            for index in starts[start]:
                test = ast.parse(f"MUTANT[0] == {index}", mode="eval").body
                tail = [ast.If(test, found[index].body[start:] or [ast.Pass()], tail)]
            scope.body[start:] = [*ast.parse(f"choose({starts[start]})").body, *tail]
    return ast.unparse(tree)


def _texts(block):
    """Functions go by their names alone, since each has mutants of its own."""
    return [getattr(each, "name", None) or ast.unparse(each) for each in block]
