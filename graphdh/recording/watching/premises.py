"""What a proof assumes of the script's variables, and whether that is still so.

A premise is one step from an object that was found earlier, starting at a frame, and the *shape* of
what it gives. A shape is as much as a proof may depend on: a number's type, a function's code, an
object's class. So a proof serves again for other numbers and other objects, and keeps none alive.

    0  the frame
    1  globals of 0          a dictionary
    2  entry "dh" of 1       a GraphDataHandling
    3  attribute "swap" of 2 a bound method

No step runs code of the script's.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cache
from types import (
    BuiltinFunctionType,
    CodeType,
    FrameType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple, TypeAlias, TypeVar
from weakref import proxy, ref

import numpy as np

from graphdh import gpu
from graphdh.recording.gates.shortcuts import ungated
from graphdh.recording.memory import is_apart_from_kernels
from graphdh.recording.watching.kinds import (
    PLAIN,
    SIMPLE_TYPES,
    SLICE,
    UNKNOWN,
    UNSET,
    Cells,
    Items,
    Kind,
    Objects,
    Simple,
)

T = TypeVar("T")
Step: TypeAlias = Callable[[Any, Any], object]
"""From an object of a known shape and a key. It gives UNSET or UNKNOWN instead of failing."""

FRAME = 0
LONGEST = 16
"""Of the tuples and lists whose items are told apart."""

_FUNCTIONS = (BuiltinFunctionType, np.ufunc, type(np.sum))
_ORDINARY = (object, ModuleType, SimpleNamespace, tuple, dict, list)
_GETTERS: set[object] = {each.__getattribute__ for each in _ORDINARY}
_SETTERS = {each.__setattr__ for each in _ORDINARY}
_cells = cache(Cells)
_COMMON_SHAPES: dict[type, object] = {
    kind: ref(kind) for kind in (dict, list, tuple, CodeType, FrameType, ModuleType)
}


class Property(NamedTuple):
    """An attribute that this method computes."""

    getter: MethodType


_BINDING = (FunctionType, staticmethod, classmethod, MemberDescriptorType, type(Property.getter))
"""Descriptors that run no Python. The last is the field of a named tuple."""


class _Premise(NamedTuple):
    step: Step
    source: int
    key: Hashable
    shape: object
    same_as: int
    """The number of an object that it must be, or else 0."""


class Premises:
    """It gathers them while a proof is made, and holds the objects until `release`."""

    def __init__(self, frame: FrameType) -> None:
        self.objects: list[Any] = [frame]
        self._premises: list[_Premise] = []
        self._facts: dict[tuple[Step, int, Hashable], object] = {}
        self._kinds: dict[tuple[Step, int, Hashable], Kind] = {}
        self._numbers: dict[int, int] = {}
        self._lists: list[int] = []
        """The numbers of all lists. No two of them may come to be one object."""

    def kind(self, step: Step, source: int, key: Hashable = None) -> Kind:
        """Of what the step gives for the object with the number `source`."""
        if (step, source, key) not in self._kinds:
            self._kinds[step, source, key] = self._add(step, source, key)
        return self._kinds[step, source, key]

    def number(self, step: Step, source: int, key: Hashable = None) -> int:
        """Of what the step gives, which is known to be no simple value, array or tuple."""
        kind = self.kind(step, source, key)
        assert isinstance(kind, Objects)
        return min(kind.numbers)

    def fact(self, step: Callable[[Any, Any], T], source: int, key: Hashable = None) -> T:
        """What the step gives, which must stay equal."""
        self._facts[step, source, key] = found = step(self.objects[source], key)
        return found

    def release(self) -> None:
        self.objects, self._numbers, self._kinds = [], {}, {}

    def hold_at(self, frame: FrameType) -> list[object] | None:
        """The objects that they now lead to; None if one of them is false."""
        objects: list[object] = [frame]
        for step, source, key, shape, same_as in self._premises:
            found = step(objects[source], key)
            if found is not objects[same_as] if same_as else shape_of(found) is not shape:
                return None
            objects.append(found)
        for (step, source, key), value in self._facts.items():
            if step(objects[source], key) != value:
                return None
        return objects if len({id(objects[n]) for n in self._lists}) == len(self._lists) else None

    def _add(self, step: Step, source: int, key: Hashable) -> Kind:
        found, number = step(self.objects[source], key), len(self.objects)
        shape, same_as = shape_of(found), self._numbers.get(id(found), 0)
        self.objects.append(found)
        self._premises.append(_Premise(step, source, key, shape, same_as))
        if type(shape) is Simple or type(shape) is Cells:
            return shape
        if type(found) is tuple:
            indices = range(self.fact(length, number))
            if len(indices) > LONGEST:
                return UNKNOWN
            return Items(tuple(self.kind(item, number, index) for index in indices))
        if type(found) is list and not same_as:
            self._lists.append(number)
        return Objects(frozenset([self._numbers.setdefault(id(found), number)]))


def shape_of(value: Any) -> object:
    """Equal shapes are one object."""
    kind = type(value)
    if simple := SIMPLE_TYPES.get(kind):
        return simple
    if kind is FunctionType:
        return value.__code__
    if common := _COMMON_SHAPES.get(kind):
        return common
    if kind is np.ndarray:
        if value.dtype.hasobject:
            return UNKNOWN
        if is_apart_from_kernels(value):
            return PLAIN
        return UNKNOWN if value.dtype.names else _cells(value.ndim)  # One record is a view too.
    if gpu.is_plain(value):
        return _cells(None)  # Even one cell of it is a view.
    if kind is slice:
        parts = value.start, value.stop, value.step
        return SLICE if all(type(each) in SIMPLE_TYPES for each in parts) else UNKNOWN
    if kind in _FUNCTIONS or kind is MethodType:
        owner = getattr(value, "__self__", None)
        if owner is not None and type(owner) is not ModuleType:
            return PLAIN if type(owner) in SIMPLE_TYPES else kind if kind is MethodType else UNKNOWN
        return value
    # Python has one weak reference and one proxy for each class, for as long as someone keeps them.
    return value if kind is Simple else proxy(value) if issubclass(kind, type) else ref(kind)


# Steps


def field(owner: object, name: str) -> object:
    """An attribute of one of Python's own objects."""
    found = getattr(owner, name)
    return ungated(found) if name == "__func__" else found


def length(container: list[object], _: None) -> int:
    return len(container)


def item(container: list[object], index: int) -> object:
    return container[index] if -len(container) <= index < len(container) else UNSET


def entry(mapping: dict[Hashable, object], key: Hashable) -> object:
    return mapping.get(key, UNSET)


def cell(function: FunctionType, index: int) -> object:
    try:
        return (function.__closure__ or ())[index].cell_contents
    except ValueError:
        return UNSET


def attribute(owner: Any, name: str) -> object:
    """What `owner.name` is, or the `Property` that would compute it."""
    kind = type(owner)
    if issubclass(kind, type):
        found = _in_class(owner, name)
        ordinary = _in_class(kind, "__getattribute__") is type.__getattribute__
        if not ordinary or _in_class(kind, name) is not UNSET:
            return UNKNOWN
        return found if _in_class(type(found), "__get__") is UNSET else _bound(found, None, owner)
    if kind.__getattribute__ not in _GETTERS:
        return UNKNOWN
    found = _in_class(kind, name)
    if found is not UNSET and hasattr(type(found), "__set__"):
        if type(found) is property and type(found.fget) is FunctionType:
            return Property(MethodType(found.fget, owner))
        return _bound(found, owner, kind)
    if kind.__dictoffset__:
        if _in_class(kind, "__dict__").__class__ is property:
            return UNKNOWN
        if name in (own := owner.__dict__):
            return own[name]
    return _bound(found, owner, kind) if hasattr(type(found), "__get__") else found


def special_method(owner: object, name: str) -> object:
    """As Python finds `__call__`: in the class alone."""
    return _bound(_in_class(type(owner), name), owner, type(owner))


def inherited(owner: object, key: tuple[Callable[[], type | None], str]) -> object:
    """What `super().name` is, in a method of that class."""
    kind, name, order = key[0](), key[1], type(owner).__mro__
    later = order[order.index(kind) + 1 :] if kind and kind in order else ()
    found = next((vars(each)[name] for each in later if name in vars(each)), UNSET)
    return _bound(found, owner, type(owner))


def is_always_true(owner: object, _: None) -> bool:
    return _in_class(type(owner), "__bool__") is _in_class(type(owner), "__len__") is UNSET


def may_set(owner: object, name: str) -> bool:
    """Whether assigning the attribute does only that."""
    found = _in_class(type(owner), name)
    simple = type(found) is MemberDescriptorType or not hasattr(type(found), "__set__")
    return simple and type(owner).__setattr__ in _SETTERS


def has_finaliser(value: object) -> bool:
    return _in_class(type(value), "__del__") is not UNSET


def _in_class(kind: type, name: str) -> Any:
    for each in kind.__mro__:
        if name in (members := each.__dict__):
            return members[name]
    return UNSET


def _bound(member: Any, owner: object, kind: type) -> object:
    member = member if type(member) is FunctionType else ungated(member)
    if type(member) not in _BINDING or (owner is None and type(member) is MemberDescriptorType):
        return UNKNOWN
    if type(member) is classmethod and type(member.__func__) is not FunctionType:
        return UNKNOWN
    try:
        return member.__get__(owner, kind)
    except AttributeError:  # an empty slot
        return UNSET
