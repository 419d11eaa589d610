"""`operator(data, ...)`, recorded by the names of its arrays.

Stock merges the `.args` of all containers and calls the kernel with them, which would lease every
array. Here each parameter is looked up as that merge would find it, once for each of the script's
instructions. Whatever is irregular, such as a missing argument, goes stock's way after all.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from weakref import WeakKeyDictionary

from pystencils.flow import Operator
from pystencils.grids import PatchData
from pystencils.jit import KernelWrapper

from graphdh.adapters.kernel_calls import call_kernel
from graphdh.adapters.kernels.wrapper import compiled, is_kernel
from graphdh.adapters.patch_data.entries import Entries, Entry, entries_of
from graphdh.adapters.patch_data.table import PatchTable
from graphdh.ir.buffer import Name
from graphdh.recording.call import Call
from graphdh.recording.gates.shortcuts import Conditions, allow_gate
from graphdh.recording.instructions import InstructionCache
from graphdh.recording.watching.callables import uses_no_held_array
from graphdh.recording.watching.watcher import WATCHER


class _Arguments:
    """Where one instruction's call of a kernel finds what the script's keywords do not give."""

    def __init__(
        self, wrapper: KernelWrapper, arrays: Mapping[str, Name], scalars: Mapping[str, Entry]
    ) -> None:
        self._wrapper, self._arrays, self._scalars = wrapper, arrays, scalars
        self._shaping = sorted(compiled(wrapper).shaping)
        self._calls: dict[tuple[object, ...], Call | None] = {}
        """By the values of the shaping scalars, such as a lattice's parity."""
        self._used: dict[str, object] = {}

    def submit(self, table: PatchTable, keywords: dict[str, object]) -> None:
        self._used = {name: entry.number for name, entry in self._scalars.items()}
        scalars = self._used | keywords
        shaping = tuple([scalars[name] for name in self._shaping])
        plain = not shaping or all(type(value) is int for value in shaping)
        call = self._calls.get(shaping) if plain else None
        if call is None or not table.submit_again(call, scalars):
            stored = {name: entry.value for name, entry in self._scalars.items()}
            call = call_kernel(table, self._wrapper, stored | keywords, named=self._arrays)
            if plain:
                self._calls[shaping] = call

    def watched(self) -> list[tuple[object, str]] | None:
        """The scalars for a gate to compare; None if a signal handler has just changed one."""
        same = all(entry.number is self._used.get(name) for name, entry in self._scalars.items())
        return [(entry, "number") for entry in self._scalars.values()] if same else None


_KNOWN: WeakKeyDictionary[PatchTable, InstructionCache[_Arguments]] = WeakKeyDictionary()


def recording_operator(stock: Callable[..., None]) -> Callable[..., None]:
    @uses_no_held_array
    @wraps(stock)
    def call(operator: Operator, /, *containers: PatchData, **keywords: object) -> None:
        if operator._func is None:
            operator.compile_code()
        first = entries_of(containers[0]) if containers else None
        if first is not None and (first.table.recorder.is_recording or first.table.is_distributed):
            with first.table.lock:
                if arguments := _arguments(first.table, operator._func, containers, keywords):
                    arguments.submit(first.table, keywords)
                    return
        WATCHER.stop()  # A container's `args` may be the script's own code.
        stock(operator, *containers, **keywords)

    return allow_gate(Operator, "__call__", call, _conditions)


def _conditions(
    operator: Operator, *containers: PatchData, **keywords: object
) -> Conditions | None:
    first = entries_of(containers[0]) if containers else None
    if first is None or first.table.is_distributed:  # On ranks, one call may be several ops.
        return None
    arguments = _arguments(first.table, operator._func, containers, keywords)
    scalars = arguments.watched() if arguments else None
    if scalars is None:
        return None
    return Conditions([(operator, "_func"), *((each, "_data") for each in containers), *scalars])


def _arguments(
    table: PatchTable,
    wrapper: KernelWrapper,
    containers: Sequence[PatchData],
    keywords: Mapping[str, object],
) -> _Arguments | None:
    """None unless the call can be recorded by name."""
    sources = []
    for data in containers:
        entries = entries_of(data)
        if entries is None or type(data).args is not PatchData.args:
            return None
        sources.append(entries)
    known = _KNOWN.get(table) or _KNOWN.setdefault(table, InstructionCache(table.recorder.epoch))
    subject = wrapper, *[each.identity for each in sources], *keywords
    found = known.get(subject)
    if found is None and (found := _look_up(wrapper, sources, keywords)):
        known.put(subject, found)
    return found


def _look_up(
    wrapper: KernelWrapper, sources: Sequence[Entries], keywords: Mapping[str, object]
) -> _Arguments | None:
    merged = {entry.label: entry for entries in sources for entry in entries.in_order()}
    recorders = {entries.table.recorder for entries in sources}
    if not is_kernel(wrapper) or None in merged or len(recorders) > 1:
        return None
    kernel, arrays, scalars = compiled(wrapper), {}, {}
    for name in (*kernel.arrays, *kernel.scalars):
        if name in keywords:
            continue
        entry = merged.get(name)
        if entry and entry.array and entry.array.side is kernel.side and name in kernel.arrays:
            arrays[name] = entry.array
        elif entry and entry.number is not None and name in kernel.scalars:
            scalars[name] = entry
        else:
            return None
    return _Arguments(wrapper, arrays, scalars)
