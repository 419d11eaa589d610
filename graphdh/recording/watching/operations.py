"""Variables, attributes, items and operators, done on kinds.

Proven code may assign to anything that other code can see too: a global, an attribute, an entry.
Two paths may lead to one such place. So an assignment counts for every place of that *name*, at all
times, and a read gets what is there now joined with all that is assigned to the name. The
items of a list count as one place.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from types import FunctionType
from weakref import ref

from graphdh.recording.watching import premises as steps
from graphdh.recording.watching.kinds import (
    ELLIPSIS,
    INTEGER,
    PLAIN,
    RANGE,
    SIMPLE_TYPES,
    SLICE,
    UNKNOWN,
    UNSET,
    Cells,
    Constant,
    Items,
    Keywords,
    Kind,
    Method,
    Objects,
    Steps,
    Unproven,
    is_integer,
    is_plain,
    join,
    join_all,
    require,
)
from graphdh.recording.watching.premises import LONGEST, Premises, Property

_LONGEST_PLAIN_LIST = 4096
"""Its items are looked at again after each stop."""
_KEEP_INTEGERS = ("+", "-", "*", "//", "%")


class Operations:
    """Each raises `Unproven` for what may run code of the script's."""

    def __init__(self, premises: Premises) -> None:
        self.premises = premises
        self.assigned: dict[Hashable, Kind] = {}
        self.touches = False
        """Set by an operation that uses the cells of an array which may be held."""

    def each(self, kind: Kind) -> Iterator[tuple[int, object]]:
        """The objects that it may be, with their numbers."""
        if not isinstance(kind, Objects):
            raise Unproven
        return ((number, self.premises.objects[number]) for number in sorted(kind.numbers))

    def read(self, name: Hashable, now: Kind) -> Kind:
        assigned = self.assigned.get(name, UNSET)
        if isinstance(assigned, Keywords) and isinstance(now, Objects):
            now = Keywords(tuple(self.keywords(now).items()))
        return join(now, assigned)

    def assign(self, name: Hashable, now: Kind, value: Kind) -> None:
        """`now` is what it replaces, whose finaliser must not be due."""
        require(now is not UNKNOWN)
        if isinstance(now, Objects):
            require(not any(steps.has_finaliser(each) for _, each in self.each(now)))
        # Nested tuples could grow for ever.
        parts = tuple(dict(value.kinds).values()) if isinstance(value, Keywords) else ()
        parts = value.kinds if isinstance(value, Items) else parts
        if any(isinstance(each, Items | Keywords) for each in parts):
            value = join(value, PLAIN)
        self.assigned[name] = join(self.assigned.get(name, UNSET), value)

    def attribute(self, owner: Kind, name: str) -> tuple[Kind, list[Kind]]:
        """Its kind where it is stored, and the methods that compute it elsewhere."""
        if is_plain(owner):
            require(not name.startswith("_"))
            return PLAIN, []
        if isinstance(owner, Cells):
            return _of_array(owner, name), []
        stored, getters = [], []
        for number, each in self.each(owner):
            if type(each) is list:
                return Method(owner, name), []
            found = self.premises.kind(steps.attribute, number, name)
            require(found not in (UNSET, UNKNOWN))  # The first would call `__getattr__`.
            if isinstance(found, Objects) and type(next(self.each(found))[1]) is Property:
                getters.append(self.premises.kind(steps.field, min(found.numbers), "getter"))
            else:
                stored.append(self.read(name, found))
        return join_all(stored), getters

    def set_attribute(self, owner: Kind, name: str, value: Kind) -> None:
        for number, _ in self.each(owner):
            require(self.premises.fact(steps.may_set, number, name) and not name.startswith("__"))
            self.assign(name, self.premises.kind(steps.attribute, number, name), value)

    def item(self, owner: Kind, index: Kind) -> Kind:
        if isinstance(owner, Cells):
            return self._of_cells(owner, index)
        require(is_plain(index))
        if isinstance(owner, Items) and is_integer(index):
            at = index.value if isinstance(index, Constant) else None
            known = isinstance(at, int) and -len(owner.kinds) <= at < len(owner.kinds)
            return owner.kinds[at] if known and isinstance(at, int) else join_all(owner.kinds)
        if is_plain(owner):
            return PLAIN
        return join_all(self._of_container(*each, index) for each in self.each(owner))

    def set_item(self, owner: Kind, index: Kind, value: Kind) -> None:
        require(is_plain(index))
        if isinstance(owner, Cells):
            self.use(value)
            self.touches = True
        elif is_plain(owner):
            require(is_plain(value))
        else:
            for number, each in self.each(owner):
                now = self._of_container(number, each, index)
                # A dictionary keeps its keys, so that `**` passes those that were seen.
                require(now is not UNSET and (type(each) is list or isinstance(index, Constant)))
                key = index.value if isinstance(index, Constant) else None
                self.assign(key if type(each) is dict else (list, number), now, value)

    def change_list(self, owner: Kind, method: str, arguments: Sequence[Kind]) -> None:
        require((method, len(arguments)) in (("append", 1), ("reverse", 0)))
        for number, each in self.each(owner):
            require(type(each) is list)
            moved = arguments[0] if arguments else self._of_container(number, each, INTEGER)
            self.assign((list, number), UNSET, moved)

    def inherited(self, kind: Kind, owner: Kind, name: str) -> Kind:
        """As `super()` finds it in a method of that class."""
        (_, defining), *others = self.each(kind)
        require(not others and isinstance(defining, type))
        owners = [number for number, each in self.each(owner) if not isinstance(each, type)]
        return join_all(
            self.premises.kind(steps.inherited, n, (ref(defining), name)) for n in owners
        )

    def use(self, *kinds: Kind) -> None:
        """Values are read to make a new one, as by an operator or a format."""
        for kind in kinds:
            require(is_plain(kind) or isinstance(kind, Cells))
            self.touches |= isinstance(kind, Cells)

    def operator(self, symbol: str, left: Kind, right: Kind) -> Kind:
        self.use(left, right)
        if symbol.endswith("=") and isinstance(left, Cells):
            return left
        if symbol.endswith("="):  # A plain list would take in views.
            require(is_plain(right))
        keeps = symbol.removesuffix("=") in _KEEP_INTEGERS
        return INTEGER if keeps and is_integer(left) and is_integer(right) else PLAIN

    def test(self, kind: Kind) -> None:
        """Its truth is asked for."""
        if isinstance(kind, Objects):
            for number, each in self.each(kind):
                require(
                    type(each) in (list, dict) or self.premises.fact(steps.is_always_true, number)
                )
        elif not isinstance(kind, Items | Keywords):
            self.use(kind)

    def elements(self, kind: Kind) -> Kind:
        """What iterating it gives."""
        match kind:
            case Steps(each):
                return each
            case Items(kinds):
                return join_all(kinds)
            case Cells(int() as dimensions) if dimensions > 1:
                return Cells(dimensions - 1)
        if is_plain(kind):
            return INTEGER if kind is RANGE else PLAIN
        if all(is_of_tqdm(type(each)) for _, each in self.each(kind)):
            return self.elements(self.attribute(kind, "iterable")[0])
        require(all(type(each) is list for _, each in self.each(kind)))
        return self.item(kind, INTEGER)

    def keywords(self, kind: Kind) -> dict[str, Kind]:
        """What `**` passes."""
        if isinstance(kind, Keywords):
            return dict(kind.kinds)
        (number, mapping), *others = self.each(kind)
        require(type(mapping) is dict and not others)
        if (names := self.premises.fact(_names, number)) is None:
            raise Unproven
        return {name: self._of_container(number, mapping, Constant(name)) for name in names}

    def _of_cells(self, array: Cells, index: Kind) -> Kind:
        parts = index.kinds if isinstance(index, Items) else (index,)
        self.use(*parts)
        basic = all(is_integer(each) or each in (SLICE, ELLIPSIS) for each in parts)
        if array.dimensions is None or not basic:
            self.touches = True
            return Cells(None)
        left = array.dimensions - sum(map(is_integer, parts))
        self.touches |= left <= 0
        return Cells(left) if left > 0 else Cells(None) if ELLIPSIS in parts else PLAIN

    def _of_container(self, number: int, container: object, index: Kind) -> Kind:
        premises = self.premises
        if type(container) is dict and isinstance(index, Constant):
            return self.read(index.value, premises.kind(steps.entry, number, index.value))
        require(type(container) is list and is_integer(index))
        if isinstance(index, Constant):
            now = premises.kind(steps.item, number, index.value)
        elif premises.fact(_is_all_plain, number):
            now = PLAIN
        else:
            require(premises.fact(_is_short, number))
            indices = range(premises.fact(steps.length, number))
            now = join_all(premises.kind(steps.item, number, each) for each in indices)
        if isinstance(index, Constant) and (list, number) in self.assigned:  # It may have moved.
            now = join(now, self._of_container(number, container, INTEGER))
        return self.read((list, number), now)


def is_of_tqdm(definition: object) -> bool:
    """Whether a class or a function is that library's. A progress bar only counts and prints."""
    is_definition = isinstance(definition, type | FunctionType)
    return is_definition and str(definition.__module__).partition(".")[0] == "tqdm"


def _of_array(array: Cells, name: str) -> Kind:
    if name == "shape" and array.dimensions is not None:
        return Items((INTEGER,) * array.dimensions)
    if name in ("shape", "size", "ndim", "dtype", "nbytes"):
        return PLAIN
    return array if name == "T" else Method(array, name)


def _names(mapping: dict[object, object], _: None) -> tuple[str, ...] | None:
    names = tuple(name for name in mapping if type(name) is str)
    return names if len(names) == len(mapping) else None


def _is_short(items: list[object], _: None) -> bool:
    return len(items) <= LONGEST


def _is_all_plain(items: list[object], _: None) -> bool:
    return len(items) <= _LONGEST_PLAIN_LIST and SIMPLE_TYPES.keys() >= set(map(type, items))
