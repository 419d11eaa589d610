"""Between the IR's dataclasses and JSON's values, led by the type annotations.

A new op or field therefore needs no code here. What is shared is written once, in a table, and
referred to by its index; a field that has its default value is left out.

The expressions of kernels' bodies are many and deeply nested. Each is one short array in a table of
their own: its tag, and then its fields in order, with an index for each operand.
"""

from __future__ import annotations

import base64
import dataclasses
import math
import re
import zlib
from collections.abc import Callable, Mapping
from enum import Enum
from functools import cache, partial
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from graphdh.ir.body.expressions import Expression, Value
from graphdh.ir.body.statements import Statement
from graphdh.ir.body.tree import Body
from graphdh.ir.buffer import Buffer, Copy
from graphdh.ir.errors import InvalidProgram
from graphdh.ir.kernel import Kernel
from graphdh.ir.ops import MAX_NESTING, Node, Site
from graphdh.ir.region import EMPTY, POINT, Region
from graphdh.ir.verifier import MAX_AXES

T = TypeVar("T")

MAX_BLOB_BYTES = 2**29
"""Of all columns and index lists together, unpacked."""
MAX_BODY_NODES = 2**22
"""Of one kernel's body, with each use of a shared expression counted."""

# An entry refers only to tables before its own. A region, a site or an expression may also refer
# to the entries before it in its own table.
TABLES: dict[type, str] = {
    bytes: "blobs",
    Region: "regions",
    Site: "sites",
    Buffer: "buffers",
    Value: "expressions",
    Kernel: "kernels",
    Copy: "copies",
}
_TAGS = {
    kind: re.sub("(?<=.)([A-Z])", r"_\1", kind.__name__).lower()
    for kind in (*get_args(Node), *get_args(Statement), *get_args(Expression))
}
_KINDS: dict[str, type] = {tag: kind for kind, tag in _TAGS.items()}
_NOT_FINITE = ("nan", "inf", "-inf")


class Encoder:
    def __init__(self) -> None:
        self.tables: dict[str, list[Any]] = {name: [] for name in TABLES.values()}
        self._indices: dict[object, int] = {}
        self._expressions: dict[int, int] = {}
        """By `id`, for the body that is being encoded."""

    def encode(self, value: object) -> Any:
        kind: type = type(value)
        if kind not in TABLES:
            return self._expressions[id(value)] if isinstance(value, Value) else self._inline(value)
        key = (Site, value.place) if isinstance(value, Site) else value
        if key not in self._indices:
            entry = self._inline(value)
            table = self.tables[TABLES[kind]]
            self._indices[key] = len(table)
            table.append(entry)
        return self._indices[key]

    def _inline(self, value: object) -> object:
        match value:
            case None | int():
                return value
            case str():  # a file name that is not UTF-8 holds lone surrogates
                return str(value).encode(errors="backslashreplace").decode()
            case float():
                return float(value) if math.isfinite(value) else repr(float(value))
            case tuple():
                return [self.encode(item) for item in value]
            case range():
                return [value.start, value.stop, value.step]
            case bytes():
                return base64.b64encode(zlib.compress(value, 3)).decode()
            case Region():
                return "point" if value is POINT else self._inline(value.bands)
            case Body():
                self._add_expressions(value)
        kind: type = type(value)
        entry: dict[str, object] = {"op": _TAGS[kind]} if kind in _TAGS else {}
        for name, (_, default) in _fields(kind).items():
            if (field := getattr(value, name)) != default:
                entry[name] = self.encode(field)
        return entry

    def _add_expressions(self, body: Body) -> None:
        """Operands first, and without recursion."""
        table, self._expressions = self.tables[TABLES[Value]], {}
        for part in reversed(list(body.parts())):
            if isinstance(part, Value):
                row = [_TAGS[type(part)], *map(self.encode, vars(part).values())]
                key = repr(row)  # which tells 0.0 from -0.0
                if key not in self._indices:
                    self._indices[key] = len(table)
                    table.append(row)
                self._expressions[id(part)] = self._indices[key]


class Decoder:
    """Reads the tables at once. Every fault is an `InvalidProgram` that says where it is."""

    def __init__(self, document: Mapping[str, object]) -> None:
        self._tables: dict[type, list[object]] = {kind: [] for kind in TABLES}
        self._unpacked = 0
        self._sizes: list[int] = []
        """For each expression, how many nodes it stands for."""
        self._nodes = 0
        """Those that the entry which is being read has referred to."""
        special: dict[type, Callable[[object], object]] = {
            bytes: self._blob,
            Region: self._region,
            Site: self._site,
            Value: self._expression,
        }
        for kind, name in TABLES.items():
            read = special.get(kind) or partial(self._record, kind)
            for index, entry in enumerate(_at(name, _expect, document.get(name), list)):
                self._nodes = 0
                self._tables[kind].append(_at(f"{name}[{index}]", read, entry))

    def decode(self, hint: Any, value: Any) -> Any:
        """The JSON value as an instance of the annotation `hint`."""
        if hint is int:
            if abs(_expect(value, int)) >= 2**64:
                raise InvalidProgram("holds a number past 64 bits")
            return value
        if hint in (str, bool):
            return _expect(value, hint)
        if _is_expression(hint):
            return self._operand(hint, value)
        if hint in TABLES:
            if not 0 <= _expect(value, int) < len(self._tables[hint]):
                raise InvalidProgram(f"refers to {TABLES[hint]}[{value}], which is not there")
            return self._tables[hint][value]
        if hint is float:
            return float(
                value if type(value) is float or value in _NOT_FINITE else self.decode(int, value)
            )
        if hint is range:
            start, stop, step = self.decode(tuple[int, int, int], value)
            if step < 1 or abs(stop - start) >= 2**62:
                raise InvalidProgram("is not a range")
            return range(start, stop, step)
        if get_origin(hint) is tuple:
            return self._tuple(get_args(hint), _expect(value, list))
        if get_origin(hint) in (Union, UnionType):
            choice = _choose(get_args(hint), value)
            return None if choice is NoneType else self.decode(choice, value)
        if issubclass(hint, Enum):
            if _expect(value, str) not in _members(hint):
                raise InvalidProgram(f"is {value[:40]!r}, not one of {', '.join(map(str, hint))}")
            return hint(value)
        return self._record(hint, value)

    def _tuple(self, hints: tuple[object, ...], values: list[object]) -> tuple[object, ...]:
        if hints[-1] is ...:
            hints = hints[:1] * len(values)
        if len(hints) != len(values):
            raise InvalidProgram(f"has {len(values)} entries instead of {len(hints)}")
        pairs = enumerate(zip(hints, values, strict=True))
        return tuple([_at(index, self.decode, hint, value) for index, (hint, value) in pairs])

    def _record(self, kind: type, value: object) -> object:
        fields, entry = _fields(kind), _expect(value, dict)
        for name in entry:
            if name not in fields and not (name == "op" and kind in _TAGS):
                raise InvalidProgram(f"has the unknown key {name[:40]!r}")
        values = {}
        for name, (hint, default) in fields.items():
            if name in entry:
                values[name] = _at(f".{name}", self.decode, hint, entry[name])
            elif default is dataclasses.MISSING:
                raise InvalidProgram(f"lacks the key {name!r}")
        return kind(**values)

    def _expression(self, entry: object) -> object:
        tag, *values = _expect(entry, list) or [None]
        kind = _KINDS.get(tag) if isinstance(tag, str) else None
        if kind is None or not _is_expression(kind):
            raise InvalidProgram(f"is the unknown expression {str(tag)[:40]!r}")
        names = list(_fields(kind))
        if len(values) > len(names):
            raise InvalidProgram(f"has more than {len(names)} fields")
        expression = self._record(kind, dict(zip(names, values, strict=False)))
        self._sizes.append(1 + self._nodes)
        return expression

    def _operand(self, hint: type | UnionType, index: int) -> object:
        expression = self.decode(Value, index)
        if not isinstance(expression, hint):
            raise InvalidProgram(f"cannot be a {_TAGS[type(expression)]}")
        self._nodes += self._sizes[index]
        if self._nodes > MAX_BODY_NODES:
            raise InvalidProgram(f"is past the limit of {MAX_BODY_NODES:,} nodes in a body")
        return expression

    def _site(self, entry: object) -> Site:
        site = cast("Site", self._record(Site, entry))
        if sum(1 + len(each.inside) for each in site.chain()) > MAX_NESTING:
            raise InvalidProgram(f"is past the limit of {MAX_NESTING} calls and constructs")
        return site

    def _blob(self, entry: object) -> bytes:
        unpacker = zlib.decompressobj()
        text, chunks = _expect(entry, str), []
        try:
            packed = base64.b64decode(text, validate=True)
            while not unpacker.eof and self._unpacked <= MAX_BLOB_BYTES:
                chunks.append(unpacker.decompress(packed, 1 << 24))
                self._unpacked += len(chunks[-1])
                packed = unpacker.unconsumed_tail
                if not chunks[-1] and not unpacker.eof:
                    raise zlib.error("it is cut short")
        except (ValueError, zlib.error) as error:
            raise InvalidProgram(f"is damaged: {error}") from None
        if self._unpacked > MAX_BLOB_BYTES:
            raise InvalidProgram(f"unpacks past the limit of {MAX_BLOB_BYTES >> 20} MiB")
        return b"".join(chunks)

    def _region(self, entry: object) -> Region:
        if entry == "point":
            return POINT
        bands = self.decode(tuple[tuple[int, int, Region], ...], entry)
        edges = [edge for start, stop, _ in bands for edge in (start, stop)]
        dimensions = {rest.dimensions for _, _, rest in bands}
        if (
            edges != sorted(edges)
            or len(dimensions) > 1
            or any(rest is EMPTY for _, _, rest in bands)
        ):
            raise InvalidProgram("has bands that are out of order or of different dimensions")
        if max(dimensions, default=0) > MAX_AXES or max(map(abs, edges), default=0) > 2**50:
            raise InvalidProgram(f"is past the limit of {MAX_AXES} axes of 2**50 cells")
        return Region.of_bands(bands)


@cache
def _fields(kind: type) -> dict[str, tuple[object, object]]:
    """Each field's type and default."""
    hints = get_type_hints(kind)
    saved = (f for f in dataclasses.fields(kind) if f.init and f.metadata.get("saved", True))
    return {f.name: (hints[f.name], f.default) for f in saved}


@cache
def _members(kind: type[Enum]) -> frozenset[object]:
    return frozenset(kind)


@cache
def _is_expression(hint: object) -> bool:
    """Whether it is the class of one, or a union of those."""
    first = get_args(hint)[0] if get_origin(hint) in (Union, UnionType) else hint
    return first in get_args(Expression)


def _choose(hints: tuple[type, ...], value: object) -> type:
    """The member of a union that a JSON value stands for."""
    if hints[0] in _TAGS:
        tag = _expect(value, dict).get("op")
        if not isinstance(tag, str) or _KINDS.get(tag) not in hints:
            raise InvalidProgram(f"is the unknown op {str(tag)[:40]!r}")
        return _KINDS[tag]
    if type(value) in hints:
        return type(value)
    for hint in hints:
        inline = dataclasses.is_dataclass(hint) and hint not in TABLES
        if isinstance(value, dict) == inline and (hint is not int or float not in hints):
            return hint
    return hints[0]


def _expect(value: object, kind: type[T]) -> T:
    if type(value) is not kind:
        words: dict[type, str] = {
            dict: "an object",
            list: "an array",
            str: "text",
            int: "an integer",
            bool: "true or false",
        }
        raise InvalidProgram(f"should be {words[kind]}")
    return value


def _at(place: str | int, read: Callable[..., T], *arguments: object) -> T:
    try:
        return read(*arguments)
    except InvalidProgram as error:
        step = f"[{place}]" if isinstance(place, int) else place
        fault = str(error)
        raise InvalidProgram(step + (fault if fault[0] in ".[" else f" {fault}")) from None
