"""Kernel calls, whether through `run_kernel`, a boundary handling, a `TimeLoop` or directly."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from threading import get_ident
from typing import Any, NamedTuple
from weakref import ref

import numpy as np

from graphdh.adapters.kernels.launch import Passed, lower_launch
from graphdh.adapters.kernels.signature import fits
from graphdh.adapters.kernels.wrapper import Compiled, compiled
from graphdh.ir.buffer import Buffer, Origin, Side
from graphdh.ir.ops import Launch, View, Window
from graphdh.ir.region import EMPTY
from graphdh.recording.call import Call, Scalars
from graphdh.recording.foreign import IndexList
from graphdh.recording.recorder import RECORDERS, NotCapturable, Recorder
from graphdh.recording.sites import current_site
from graphdh.recording.storage import geometry, is_array, locate, memory_of
from graphdh.recording.store import Store
from graphdh.recording.unrecorded import note_bare_call
from graphdh.records import Arguments, HostAccess, KernelCall

_NUMBERS = (float, int, np.floating, np.integer, np.bool_)


class _Pinned(NamedTuple):
    """An array that the caller passed itself."""

    buffer: Buffer
    window: Window | None
    owned: bool


@dataclass(frozen=True)
class _Launcher:
    call: Call
    views: tuple[Call, ...]
    """For each foreign array: the script may have touched it since the last call."""
    reason: str | None
    """Why it runs at once, whenever it does. None for a reduction, which is a look."""


def call_directly(wrapper: Any, keywords: dict[str, Any]) -> None:
    """`wrapper(**keywords)`, recorded by each recorder that has one of the arrays."""
    kernel = compiled(wrapper)
    places = [locate(keywords[name]) for name in kernel.arrays if name in keywords]
    storages = [place.storage for place in places if place]
    stores = {store.recorder: store for each in storages if (store := each.store())}
    if not stores and any(r.sketch and r.thread == get_ident() for r in list(RECORDERS)):
        raise NotCapturable("dh.capture() cannot hold a kernel call on no array of the handling")
    action: Callable[[], object] = partial(kernel.invoke(wrapper), **keywords)
    if not any(all(each in recorder.enclosed for each in storages) for recorder in stores):
        for store in stores.values():
            instead = action if len(stores) > 1 else None
            action = partial(launch, store, wrapper, keywords, instead, by_name=False)
    action()
    if not stores:
        note_bare_call()


def launch(
    store: Store,
    wrapper: Any,
    keywords: dict[str, Any],
    instead: Callable[[], object] | None = None,
    *,
    by_name: bool = True,
) -> Call | None:
    """Call a kernel with `keywords` and, if `by_name`, the handling's arrays for the other fields.

    `instead` stands in for the kernel itself. Returns the call if it can be submitted again.
    """
    kernel, recorder = compiled(wrapper), store.recorder
    shelf = store.shelves[kernel.side] if by_name else {}
    keywords, invoke = store.unwrapped(keywords), kernel.invoke(wrapper)
    given = {name: keywords[name] for name in kernel.arrays if name in keywords}

    def run(_: object = None) -> None:
        if instead:
            instead()
        else:
            named = {name: shelf[name].array for name in kernel.arrays if name in shelf}
            invoke(**named | keywords)

    with recorder.lock:
        scalars = _scalars(kernel, keywords)
        complete = all(name in given or name in shelf for name in kernel.arrays)
        if scalars is None or not complete or not all(map(is_array, given.values())):
            recorder.flush()
            run()  # raises stock's own error
            return None
        pinned = {name: _pin(store, kernel, name, array) for name, array in given.items()}
        # What steers the footprint is part of the op, as is what a stream cannot hold.
        fixed = {
            n: scalars.pop(n) for n in list(scalars) if n in kernel.shaping or _huge(scalars[n])
        }
        hot = recorder.hot_key((wrapper, store.index, by_name, *pinned.items(), *fixed.items()))
        launcher = recorder.hot.get(hot)
        if launcher is None:
            launcher = recorder.hot[hot] = _launcher(store, wrapper, given, pinned, fixed)
        call, invoke = launcher.call, launcher.call.invoke
        recorder.assign(call, scalars)
        plain = not instead and all(isinstance(keywords[n], _NUMBERS) for n in kernel.scalars)
        if plain and not given:
            recorder.remember((wrapper, store.index), call)
            call.given = comparable(keywords)
        if recorder.sketch is not None and plain:
            others = {p.buffer: given[name] for name, p in pinned.items() if not p.owned}
            recorder.sketch.add(call, run, others, launcher.views)
        elif call.run and plain:
            recorder.submit(call, {_list(recorder, p): given[name] for name, p in pinned.items()})
            return call
        else:
            recorder.perform(call, run, views=launcher.views, reason=launcher.reason)
        return None


def index_list(store: Store, array: Any, name: str, side: Side, written: bool = False) -> IndexList:
    """The array as an index list: a new one if it names other cells than at the last call."""
    recorder = store.recorder
    known = recorder.foreign.known_list(array)
    if known and (written or known.seen != known.read(array)):
        recorder.flush()
        known.seen = known.read(array)
        known = known if known.names_same_cells(array) else None
    return known or recorder.foreign.new_list(array, store.index, f"{name} cells", side)


def _scalars(kernel: Compiled, keywords: Mapping[str, Any]) -> dict[str, int | float] | None:
    """The kernel's scalars as Python's numbers; None if stock will refuse one."""
    try:
        return {
            name: float(keywords[name]) if dtype.kind == "f" else int(dtype.type(keywords[name]))
            for name, dtype in kernel.scalars.items()
        }
    except (KeyError, TypeError, ValueError, OverflowError):
        return None


def _huge(value: int | float) -> bool:
    return isinstance(value, int) and value >= 2**63


def comparable(keywords: Mapping[str, Any]) -> dict[str, Any] | None:
    """Keywords that equal another call's only if they mean the same; None if there are none such.

    `==` takes -0.0 for 0.0, and NumPy takes `float32(0.1)` for Python's 0.1, but not its own.
    """
    if all(isinstance(v, _NUMBERS) and (v != 0 or isinstance(v, int)) for v in keywords.values()):
        return {
            k: v if isinstance(v, int | np.integer) else np.float64(v) for k, v in keywords.items()
        }
    return None


def _pin(store: Store, kernel: Compiled, name: str, array: Any) -> _Pinned:
    if name in kernel.index_lists:
        found = index_list(store, array, kernel.name or name, kernel.side)
        return _Pinned(found.buffer, None, owned=False)
    place = locate(array)
    if place and store.recorder.shelves.storage(place.storage.buffer) is place.storage:
        return _Pinned(place.storage.buffer, place.window, owned=True)
    side = Side.HOST if isinstance(array, np.ndarray) else Side.DEVICE
    return _Pinned(*store.recorder.foreign.buffer(array, store.index, name, side), owned=False)


def _list(recorder: Recorder, pinned: _Pinned) -> IndexList:
    found: IndexList = recorder.shelves.generations.owners[pinned.buffer]
    return found


def _launcher(
    store: Store,
    wrapper: Any,
    given: Mapping[str, Any],
    pinned: Mapping[str, _Pinned],
    fixed: Scalars,
) -> _Launcher:
    kernel, recorder, site = compiled(wrapper), store.recorder, current_site()
    shelf, owners = store.shelves[kernel.side], recorder.shelves.generations.owners
    named = [name for name in kernel.arrays if name not in pinned]
    passed = {n: Passed(store.name(n, kernel.side), shelf[n].buffer, False, None) for n in named}
    passed |= {name: Passed(p.buffer, p.buffer, True, p.window) for name, p in pinned.items()}
    passed = {name: passed[name] for name in kernel.arrays}
    grids = [p for p in passed.values() if p.buffer.origin is not Origin.INDEX_LIST]
    obstacles = store.obstacles_of(grids[0].buffer.shape) if grids else EMPTY
    obstacles = EMPTY if any(p.window for p in grids) else obstacles
    label = kernel.settle_name(wrapper)
    code, invoke = store.executable(wrapper, passed, given)

    def lower() -> Launch:
        op = lower_launch(code, label, passed, fixed, kernel.compiler)
        return replace(op, obstacles=obstacles, scalars=tuple(fixed.items()))

    def run(scalars: Scalars) -> None:
        arrays = {name: shelf[name].array for name in named}
        for name, each in pinned.items():
            arrays[name] = owners[each.buffer].array()
        invoke(**arrays, **fixed, **scalars)

    def build() -> Call:
        getters = {name: _getter(recorder, p, given[name]) for name, p in pinned.items()}
        arrays = {name: shelf[name].array for name in named} | dict(given)
        on_side = all(p.buffer.side is kernel.side for p in passed.values())
        return Call(
            frozenset(p.buffer.handling for p in passed.values()),
            tuple(p.operand for p in passed.values()),
            lower,
            lambda scalars: KernelCall(wrapper, Arguments({**fixed, **scalars}, getters)),
            run if pinned.keys() <= kernel.index_lists - kernel.writable else None,
            invoke=invoke,
            refusal=_refusal(given, pinned),
            proven=on_side and fits(code, arrays),
            synchronize=store.synchronizer(kernel.side),
        )

    shapes = ((p.operand, p.window, geometry(p.buffer)) for p in passed.values())
    call = recorder.intern(site, (wrapper, *shapes, *fixed.items(), obstacles), build)
    foreign = (p.buffer for p in pinned.values() if not p.owned)
    views = [_view(recorder, buffer) for buffer in foreign if buffer.origin is Origin.FOREIGN]
    reduces = pinned and pinned.keys() <= kernel.results
    return _Launcher(call, tuple(views), None if reduces else call.refusal or _at_once(pinned))


def _view(recorder: Recorder, buffer: Buffer) -> Call:
    op, record = View(buffer, buffer.cells), HostAccess(None, "view")
    call = Call(frozenset([buffer.handling]), (buffer,), lambda: op, lambda _: record)
    return recorder.intern(current_site(), op, lambda: call)


def _getter(recorder: Recorder, pinned: _Pinned, array: Any) -> Callable[[], Any]:
    """For `KernelCall.kwargs`: the array while it lives, without keeping it alive."""
    if not pinned.owned:
        return ref(array)

    def lend() -> Any:
        storage = recorder.shelves.storage(pinned.buffer)
        return storage and recorder.lend(storage, pinned.window)

    return lend


def _refusal(given: Mapping[str, Any], pinned: Mapping[str, _Pinned]) -> str | None:
    for name, each in pinned.items():
        memory = memory_of(given[name])
        retyped = not each.buffer.members and str(memory.dtype) != each.buffer.dtype
        if retyped or (each.window and not (each.owned and isinstance(memory, np.ndarray))):
            return f"{name!r} is a view that a compiled loop cannot bind: pass the whole array"
    return None


def _at_once(pinned: Mapping[str, _Pinned]) -> str:
    arrays = [name for name, each in pinned.items() if each.buffer.origin is not Origin.INDEX_LIST]
    if arrays:
        return (
            f"the script passes the array {arrays[0]!r} itself and can look at it at any time: "
            "leave it to dh.run_kernel, or use a TimeLoop or dh.capture()"
        )
    if pinned:
        return "the kernel writes its own index list: use a TimeLoop or dh.capture()"
    return "a scalar is not a plain number: pass a float or an int"
