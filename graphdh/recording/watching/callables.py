"""What a call does: the functions that are known to be harmless, and the way into the others."""

from __future__ import annotations

import cmath
import inspect
import io
import itertools
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType
from typing import NamedTuple, TypeVar

import numpy as np

from graphdh.recording.watching import premises as steps
from graphdh.recording.watching.kinds import (
    INTEGER,
    PLAIN,
    RANGE,
    UNSET,
    Cells,
    Items,
    Keywords,
    Kind,
    Method,
    Objects,
    Steps,
    Unproven,
    is_integer,
    is_plain,
    require,
)
from graphdh.recording.watching.operations import Operations, is_of_tqdm

F = TypeVar("F", bound=Callable[..., object])

_ON_PLAIN_VALUES = {
    id(each)
    for each in (
        *(min, max, sum, round, divmod, pow, bool, str, repr, format, complex, tuple, slice),
        *(np.float32, np.float64, np.array, np.zeros, np.ones, np.interp, np.clip, np.where),
        *(np.arange, np.linspace),
        *(time.time, time.perf_counter, time.monotonic, time.process_time),
        *(each for module in (math, cmath) for each in vars(module).values() if callable(each)),
    )
}
_READING = {
    id(each)
    for each in (
        *(float, abs, np.sum, np.mean, np.std, np.max, np.min, np.amax, np.amin, np.any, np.all),
        *(np.copy, np.linalg.norm, *(each for each in vars(np).values() if type(each) is np.ufunc)),
    )
}
"""These may get a held array too, as their first argument. They keep and give no view of it."""
_READING_METHODS = ("sum", "mean", "std", "max", "min", "any", "all", "copy", "item", "fill")
_VIEWING_METHODS = ("swapaxes", "transpose")
_BAR_METHODS = ("update", "set_description", "set_postfix")
_LIBRARIES = {"graphdh", "pystencils", "lbmpy", *sys.stdlib_module_names} - {"__main__"}
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

_RECORDING: set[CodeType] = set()


def uses_no_held_array(function: F) -> F:
    """Declare that a function of graphdh's returns a plain value, and uses arrays and calls back
    only by way of a recorder. It must stop the watcher before it leaves a call to other code."""
    _RECORDING.add(function.__code__)
    return function


def suspends(code: CodeType) -> bool:
    return bool(code.co_flags & _SUSPENDS)


class Callee(NamedTuple):
    """A call with its bound methods, partial objects and `__call__`s seen through."""

    number: int
    function: object
    arguments: tuple[Kind, ...]
    keywords: Mapping[str, Kind]


class Callables:
    def __init__(self, operations: Operations) -> None:
        self._operations, self._premises = operations, operations.premises

    def callees(
        self,
        function: Kind,
        arguments: Sequence[Kind],
        keywords: Mapping[str, Kind],
        depth: int = 0,
    ) -> Iterator[Callee]:
        require(depth < 8)
        for number, each in self._operations.each(function):
            part = partial(self._premises.kind, steps.field, number)
            first: Kind = Items(())
            named = keywords
            if type(each) is MethodType:
                inner, first = part("__func__"), Items((part("__self__"),))
            elif type(each) is partial:
                inner, first = part("func"), part("args")
                named = {**self._operations.keywords(part("keywords")), **keywords}
            elif _has_own_call(each):
                inner = self._premises.kind(steps.special_method, number, "__call__")
            else:
                yield Callee(number, each, tuple(arguments), keywords)
                continue
            if not isinstance(first, Items):
                raise Unproven
            yield from self.callees(inner, (*first.kinds, *arguments), named, depth + 1)

    def is_recorded(self, callee: Callee) -> bool:
        """A subclass of the script's could put its own code anywhere in a library's method."""
        function = callee.function
        if type(function) is not FunctionType:
            return False
        owners = callee.arguments[:1]
        objects = (self._operations.each(each) for each in owners if isinstance(each, Objects))
        classes = (kind for found in objects for _, each in found for kind in type(each).__mro__)
        return function.__code__ in _RECORDING and all(
            kind.__module__.partition(".")[0] in _LIBRARIES for kind in classes
        )

    def method(self, method: Method, arguments: Sequence[Kind], keywords: Sequence[Kind]) -> Kind:
        owner, name = method.owner, method.name
        if isinstance(owner, Cells):
            require(all(map(is_plain, (*arguments, *keywords))))
            if name in _VIEWING_METHODS:
                return owner
            require(name in _READING_METHODS)
            self._operations.use(owner)
        else:
            self._operations.change_list(owner, name, arguments)
        return PLAIN

    def known(self, callee: Callee, made_earlier: bool) -> Kind | None:
        """The result of a function that needs no looking into; None for any other.

        Of a call that was `made_earlier`, only the result matters.
        """
        operations, function = self._operations, callee.function
        arguments, given = callee.arguments, (*callee.arguments, *callee.keywords.values())
        bar = is_of_tqdm(function) and function.__name__  # type: ignore[attr-defined]
        is_bar = bar and isinstance(function, type)
        if function is range or function is int or bar == "trange":
            require(made_earlier or all(map(is_plain, given)))
            return INTEGER if function is int else Steps(INTEGER) if bar else RANGE
        if function is itertools.count:
            require(all(map(is_plain, given)))
            return Steps(INTEGER if all(map(is_integer, given)) else PLAIN)
        if function is dict and not arguments:
            return Keywords(tuple(callee.keywords.items()))
        if bar in _BAR_METHODS and arguments:
            require(all(is_of_tqdm(type(each)) for _, each in operations.each(arguments[0])))
            require(all(map(is_plain, given[1:])))
            return PLAIN
        if function is len and len(given) == 1:
            if not isinstance(given[0], Cells):
                operations.test(given[0])
            return INTEGER
        if function is zip:
            require(all(map(is_plain, callee.keywords.values())))
            return Steps(Items(tuple(map(operations.elements, arguments))))
        if arguments and (function is enumerate or function is reversed or is_bar):
            require(made_earlier or all(map(is_plain, given[1:])))
            each = operations.elements(arguments[0])
            return Steps(Items((INTEGER, each)) if function is enumerate else each)
        if function is print:
            require("file" not in callee.keywords and "stdout" not in operations.assigned)
            require(self._premises.fact(_prints_plainly, 0))
            operations.use(*given)
        elif id(function) in _READING and arguments:
            require(all(map(is_plain, given[1:])))
            operations.use(arguments[0])
        elif id(function) in _ON_PLAIN_VALUES:
            require(all(map(is_plain, given)))
        elif not self.is_recorded(callee):
            return None
        return PLAIN

    def parameters(self, callee: Callee, code: CodeType) -> dict[str, Kind]:
        """The variables with which a Python function starts."""
        count, named = code.co_argcount, code.co_argcount + code.co_kwonlyargcount
        names, rest = code.co_varnames[:named], iter(code.co_varnames[named:])
        bound = dict(zip(names[:count], callee.arguments, strict=False))
        others = dict(callee.keywords)
        bound |= {n: others.pop(n) for n in names[code.co_posonlyargcount :] if n in others}
        for place, name in enumerate(names):
            if name not in bound:
                bound[name] = self._default(callee.number, name, place - count)
        if code.co_flags & inspect.CO_VARARGS:
            bound[next(rest)] = Items(callee.arguments[count:])
        if code.co_flags & inspect.CO_VARKEYWORDS:
            bound[next(rest)] = Keywords(tuple(others.items()))
        return bound

    def _default(self, function: int, name: str, from_end: int) -> Kind:
        """`from_end` is negative for a parameter that may be given by position."""
        where = "__defaults__" if from_end < 0 else "__kwdefaults__"
        defaults = self._premises.kind(steps.field, function, where)
        if from_end >= 0:
            return self._operations.keywords(defaults).get(name, UNSET)
        if not isinstance(defaults, Items) or -from_end > len(defaults.kinds):
            raise Unproven
        return defaults.kinds[from_end]


def _has_own_call(value: object) -> bool:
    """Whether it is an instance of a class that was written in Python, and no function."""
    kinds = FunctionType, BuiltinFunctionType, np.ufunc, type(np.sum), type
    return not issubclass(type(value), kinds)


def _prints_plainly(*_: object) -> bool:
    kind = type(sys.stdout)
    library = kind.__module__.partition(".")[0]
    return kind in (io.TextIOWrapper, io.StringIO) or library in ("ipykernel", "_pytest")
