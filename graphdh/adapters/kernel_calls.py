"""Kernel calls, whether through `run_kernel`, a boundary handling, a `TimeLoop` or directly.

A kernel's array is either *named*, so that the container looks it up at each call, or *bound*,
because the caller passed it. A call can wait only if all that is bound is index lists, which it
only reads or which the script cannot reach, or if the watcher tells when the script uses it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple, cast
from weakref import WeakKeyDictionary, ref

import numpy as np
from pystencils.codegen import Kernel as StockKernel
from pystencils.jit import KernelWrapper

from graphdh.adapters.container import Container
from graphdh.adapters.earlier_containers import in_earlier_container
from graphdh.adapters.flag_arrays import ListOrigin
from graphdh.adapters.kernels.launch import Passed, lower_launch, periodic_copies
from graphdh.adapters.kernels.signature import fits
from graphdh.adapters.kernels.wrapper import Compiled, compiled
from graphdh.arrays import Array, is_array, overlap
from graphdh.gpu import gpu_of
from graphdh.ir.buffer import Buffer, Name, Origin
from graphdh.ir.ops import Exchange, Launch, View, Window
from graphdh.recording.array_table import Reduction
from graphdh.recording.call import Call, Scalars, Stock
from graphdh.recording.foreign import whole_of
from graphdh.recording.gaps import note_unrecorded_calls
from graphdh.recording.instructions import InstructionCache
from graphdh.recording.memory import BufferMemory, locate

_NUMBERS = (float, int, np.floating, np.integer, np.bool_)

ON_BARE_ARRAYS = (
    "the script can use its own arrays at any time, so calls on them run at once: add the calls to "
    "a TimeLoop, or keep the arrays in a data handling"
)


class _Bound(NamedTuple):
    """An array that the caller passed itself."""

    buffer: Buffer
    window: Window | None
    in_container: bool
    origin: ListOrigin | None = None
    """For an index list that a boundary handling built."""


class _Recognised(NamedTuple):
    """What one instruction's call of a kernel comes to."""

    call: Call
    views: tuple[Call, ...]
    """For each array of the script's own, which it may have touched since the last call."""
    can_wait: bool
    reason: str | None
    """Why it runs at once, whenever it does. None for a reduction, which is a host access."""
    after: tuple[Call, ...] = ()
    """Under MPI, the exchanges that follow it. `call` may be an exchange too."""


_RECOGNISED: WeakKeyDictionary[Container, InstructionCache[_Recognised]] = WeakKeyDictionary()


def arrays_among(wrapper: KernelWrapper, keywords: Mapping[str, object]) -> dict[str, Array]:
    """What the keywords give for the kernel's fields. Stock will refuse what is no array."""
    given = {name: keywords[name] for name in compiled(wrapper).arrays if name in keywords}
    return cast("dict[str, Array]", given)


def call_kernel(
    container: Container,
    wrapper: KernelWrapper,
    keywords: dict[str, object],
    instead: Callable[[], object] | None = None,
    *,
    named: Mapping[str, Name] | None = None,
) -> Call | None:
    """Call a kernel with `keywords` and, for the other fields, the arrays that are `named`.

    By default those are the container's, by the fields' names. `instead` stands in for the
    kernel itself. Returns the call if it can be submitted again.
    """
    kernel, recorder = compiled(wrapper), container.recorder
    keywords = container.unwrapped(keywords)
    given = arrays_among(wrapper, keywords)

    def as_written(invoke: Callable[..., object] | None) -> None:
        if instead:
            instead()
        elif invoke:
            invoke(**{field: memory.array for field, memory in names.items()} | keywords)

    def launch(found: _Recognised) -> Call | None:
        assert scalars is not None
        call, views, can_wait, reason, _ = found
        plain = not instead and has_plain_scalars(kernel, keywords)
        repeatable = plain and not given
        changing = {name: value for name, value in scalars.items() if name not in fixed}
        can_wait = can_wait or _are_private_lists(container, given)
        if (
            plain
            and (reason or call.stock.gpu)  # A reduction on a device is no host access.
            and not can_wait
            and _submit_passing(container, kernel, found, given, changing)
        ):
            return None
        recorder.assign(call, changing, comparable(keywords) if repeatable else None)
        if repeatable:
            container.remember(wrapper, call)
        if plain and (can_wait or recorder.captured is not None):
            recorder.submit(call, given, views)
            return call if recorder.captured is None else None
        if plain and not reason and _are_whole_and_own(given, bound):
            if by_fields_names and not recorder.agree:
                parts = {field: recorder.foreign.known(array) for field, array in given.items()}
                container.remember(wrapper, Reduction(call, views, parts))
            recorder.submit_reduction(call, given, views)
            return None
        recorder.perform(call, partial(as_written, call.stock.kernel), views=views, reason=reason)
        return None

    with container.lock:
        by_fields_names = named is None
        if named is None:
            named = {field: container.name(field, kernel.side) for field in kernel.arrays}
        names = {
            f: memory for f, name in named.items() if (memory := recorder.buffers.memory(name))
        }
        scalars = scalars_among(kernel, keywords)
        complete = all(name in given or name in names for name in kernel.arrays)
        if scalars is None or not complete or not all(map(is_array, given.values())):
            recorder.flush()
            as_written(kernel.invoke(wrapper))  # mostly raises stock's own error
            note_unrecorded_calls(1)
            return None
        bound = {name: bind(container, kernel, name, array) for name, array in given.items()}
        fixed = fixed_among(kernel, scalars)
        if container not in _RECOGNISED:
            _RECOGNISED[container] = InstructionCache(recorder.epoch)
        found = _RECOGNISED[container].get_or_make(
            (wrapper, *named.values(), *bound.items(), *fixed.items()),
            partial(recognise, container, wrapper, named, given, bound, fixed),
        )
        if isinstance(found.call.op, Exchange):
            recorder.submit(found.call)
            again = None
        else:
            again = launch(found)
        for exchange in found.after:
            recorder.submit(exchange)
        return None if found.after else again


def _submit_passing(
    container: Container,
    kernel: Compiled,
    found: _Recognised,
    given: Mapping[str, Array],
    scalars: Scalars,
) -> bool:
    """Submit a call to which the script passes arrays, if the watcher covers them from now on."""
    recorder = container.recorder
    if recorder.captured is not None or found.call.stock.refusal or recorder.has_new_leases:
        return False
    lists = {name: given[name] for name in kernel.index_lists & kernel.writable & given.keys()}
    grids = [array for name, array in given.items() if name not in kernel.index_lists]
    own = {part: array for array in grids if (part := recorder.foreign.known(array))}
    if not (_are_private_lists(container, lists) and recorder.may_quieten(own)):
        return False
    quiet, call = recorder.quiet.arrays, recorder.calls.waiting(found.call)
    views = [view for view in found.views if view.operands[0] not in quiet]
    wholes = {part.buffer: whole_of(each, part.buffer, part.window) for part, each in own.items()}
    quiet.update((buffer, quiet.get(buffer)) for buffer in wholes)
    recorder.assign(call, scalars)
    recorder.submit_on_quiet(call, given, views, wholes)
    return True


def _are_whole_and_own(given: Mapping[str, Array], bound: Mapping[str, _Bound]) -> bool:
    whole = not any(each.window or each.in_container for each in bound.values())
    return whole and all(type(array) is np.ndarray for array in given.values())


def _are_private_lists(container: Container, given: Mapping[str, Array]) -> bool:
    lists = map(container.recorder.foreign.known_list, given.values())
    return all(each and each.is_private for each in lists)


def has_plain_scalars(kernel: Compiled, keywords: Mapping[str, object]) -> bool:
    """Any other may be computed when it is converted, from arrays too."""
    return all(isinstance(keywords.get(name), _NUMBERS) for name in kernel.scalars)


def launch_of(container: Container, wrapper: KernelWrapper, keywords: dict[str, object]) -> Launch:
    """The op that `call_kernel` would record."""
    kernel, keywords = compiled(wrapper), container.unwrapped(keywords)
    given = arrays_among(wrapper, keywords)
    named = {field: container.name(field, kernel.side) for field in kernel.arrays}
    bound = {name: bind(container, kernel, name, array) for name, array in given.items()}
    fixed = fixed_among(kernel, scalars_among(kernel, keywords) or {})
    return cast("Launch", recognise(container, wrapper, named, given, bound, fixed).call.op)


def comparable(keywords: Mapping[str, object]) -> dict[str, object] | None:
    """Keywords that equal another call's only if they mean the same; None if there are none such.

    `==` takes -0.0 for 0.0, and NumPy takes `float32(0.1)` for Python's 0.1, but not its own.
    """
    found: dict[str, object] = {}
    for name, value in keywords.items():
        if not isinstance(value, _NUMBERS) or (value == 0 and not isinstance(value, int)):
            return None
        found[name] = value if isinstance(value, int | np.integer) else np.float64(value)
    return found


def scalars_among(kernel: Compiled, keywords: Mapping[str, object]) -> Scalars | None:
    """The kernel's scalars as Python's numbers; None if stock will refuse one."""
    numbers = cast("Scalars", keywords)
    try:
        return {
            name: float(numbers[name]) if dtype.kind == "f" else int(dtype.type(numbers[name]))
            for name, dtype in kernel.scalars.items()
        }
    except (KeyError, TypeError, ValueError, OverflowError):
        return None


def fixed_among(kernel: Compiled, scalars: Scalars) -> Scalars:
    """Those that are part of the op: what steers the footprint, and what a stream cannot hold."""
    return {
        name: value
        for name, value in scalars.items()
        if name in kernel.shaping or (type(value) is int and value >= 2**63)
    }


def bind(container: Container, kernel: Compiled, field: str, array: Array) -> _Bound:
    recorder = container.recorder
    if field in kernel.index_lists:
        found = container.index_list(array, kernel.name or field, kernel.side)
        return _Bound(found.buffer, None, False, container.flag_arrays.origin_of(array))
    place = locate(array)
    if place and recorder.buffers.memory(place.memory.buffer) is place.memory:
        return _Bound(place.memory.buffer, place.window, in_container=True)
    part = recorder.foreign.part(array, container.number, field, kernel.dimensions.get(field))
    return _Bound(part.buffer, part.window, in_container=False)


def recognise(
    container: Container,
    wrapper: KernelWrapper,
    named: Mapping[str, Name],
    given: Mapping[str, Array],
    bound: Mapping[str, _Bound],
    fixed: Scalars,
) -> _Recognised:
    kernel = compiled(wrapper)
    passed, arrays = {}, dict(given)
    for field in kernel.arrays:
        if each := bound.get(field):
            passed[field] = Passed(each.buffer, each.buffer, True, each.window)
        elif memory := container.recorder.buffers.memory(named[field]):
            passed[field] = Passed(named[field], memory.buffer, False, None)
            arrays[field] = memory.array
    grids = [each for each in passed.values() if each.buffer.origin is not Origin.INDEX_LIST]
    whole = grids and not any(each.window for each in grids)
    label = kernel.settle_name(wrapper)
    instead, after = container.exchanges_for(wrapper, passed, fixed)
    if instead:
        return _Recognised(instead[0], (), can_wait=True, reason=None, after=instead[1:])
    code, invoke = container.executable(wrapper, passed, given, fixed)

    op = lower_launch(code, label, passed, fixed, kernel.compiler)
    op = replace(op, scalars=tuple(fixed.items()))
    origin = next((each.origin for each in bound.values() if each.origin), None)
    op = container.flag_arrays.described(op, grids[0].buffer.shape if whole else (), origin)
    if shared := _overlapping(given, bound):
        op = replace(op, kernel=replace(op.kernel, opaque=shared))
    on_its_side = all(each.buffer.side is kernel.side for each in passed.values())
    own = [each.buffer for each in bound.values() if not each.in_container]
    is_bare = len(own) == len(passed)
    earlier = is_bare and in_earlier_container(container.recorder, given.values())
    on_patches = all(each.buffer.patch and not each.buffer.block for each in passed.values())
    stock = Stock(
        kernel=invoke,
        bind=partial(_on_memories, wrapper, op) if on_patches and not bound else None,
        gpu=next(filter(None, map(gpu_of, arrays.values())), None),
        surely_accepts=on_its_side and fits(code, arrays),
        refusal=_refusal(given, bound),
        in_earlier_container=earlier,
        foreign_arrays={f: ref(given[f]) for f, each in bound.items() if not each.in_container},
        exchanges=_as_exchanges(code, op, passed, fixed) if on_patches else (),
        integers={
            name: _held_by(kind) for name, kind in kernel.scalars.items() if kind.kind != "f"
        },
    )
    views = (
        container.call(View(each, each.cells, held=is_bare))
        for each in dict.fromkeys(own)
        if each.origin is Origin.FOREIGN
    )
    reduces = bound and bound.keys() <= kernel.results
    reason = None if reduces else stock.refusal or _why_at_once(bound)
    return _Recognised(
        container.call(op, wrapper, stock),
        tuple(views),
        can_wait=bound.keys() <= kernel.index_lists - kernel.writable,
        reason=ON_BARE_ARRAYS if is_bare else reason,
        after=after,
    )


def _held_by(kind: np.dtype[Any]) -> range:
    """The integers that both this type and a call's stream can hold."""
    if kind.kind == "b":
        return range(2)
    return range(np.iinfo(kind).min, min(np.iinfo(kind).max + 1, 2**63 - 1))


def _overlapping(given: Mapping[str, Array], bound: Mapping[str, _Bound]) -> str | None:
    """Why footprints say too little, if two of the script's arrays overlap and are two buffers."""
    own = [field for field, each in bound.items() if not each.in_container]
    for first, second in combinations(own, 2):
        if bound[first].buffer != bound[second].buffer and overlap(given[first], given[second]):
            return f"its {first!r} and {second!r} share memory, but are no slices of one array"
    return None


def _on_memories(
    wrapper: KernelWrapper, op: Launch, memories: Sequence[BufferMemory]
) -> Callable[..., None]:
    arrays = {a.field: memory.array for a, memory in zip(op.arguments, memories, strict=True)}
    return partial(compiled(wrapper).on_arrays(wrapper, arrays), **dict(op.scalars))


def _as_exchanges(
    code: StockKernel, op: Launch, passed: Mapping[str, Passed], fixed: Scalars
) -> tuple[Exchange, ...]:
    """A `PatchData` has no exchange of its own, so its scripts make the copies with kernels."""
    copies = periodic_copies(code, passed, fixed) or {}
    return tuple(
        Exchange(passed[field].operand, each, passed[field].buffer.itemsize, op.kernel.name, not n)
        for n, (field, each) in enumerate(copies.items())
    )


def _refusal(given: Mapping[str, Array], bound: Mapping[str, _Bound]) -> str | None:
    for field, each in bound.items():
        if not each.buffer.members and str(given[field].dtype) != each.buffer.dtype:
            return f"{field!r} is a view that a compiled loop cannot bind: pass the whole array"
    return None


def _why_at_once(bound: Mapping[str, _Bound]) -> str:
    arrays = [field for field, each in bound.items() if each.buffer.origin is not Origin.INDEX_LIST]
    if arrays:
        return (
            f"the script passes the array {arrays[0]!r} itself and can use it at any time: "
            "leave it to dh.run_kernel, or use a TimeLoop or dh.capture()"
        )
    if bound:
        return (
            "the kernel writes an index list that the script holds: let go of the list, "
            "or use a TimeLoop or dh.capture()"
        )
    return "a scalar is not a plain number: pass a float or an int"
