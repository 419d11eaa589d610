"""A kernel that is called with its arrays, and not by way of a container: who records that."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps

from pystencils.jit import KernelWrapper

from graphdh.adapters.bare_arrays import BARE_CALLS, NOT_IN_CAPTURE
from graphdh.adapters.container import Container
from graphdh.adapters.kernel_calls import arrays_among, call_kernel
from graphdh.adapters.kernels.wrapper import compiled
from graphdh.adapters.patches import Patch
from graphdh.recording.call_path import NotCapturable
from graphdh.recording.gates.shortcuts import Conditions, allow_gate
from graphdh.recording.memory import locate
from graphdh.recording.recorder import is_capturing
from graphdh.recording.watching.callables import uses_no_held_array
from graphdh.recording.watching.watcher import WATCHER


def direct_call_patch() -> Patch:
    def wrap(stock: Callable[..., None]) -> Callable[..., None]:
        @uses_no_held_array
        @wraps(stock)
        def call(wrapper: KernelWrapper, /, **keywords: object) -> None:
            if not (BARE_CALLS and BARE_CALLS[-1].repeat(wrapper, keywords)):
                _call_directly(wrapper, keywords)

        return allow_gate(KernelWrapper, "__call__", call, _conditions)

    return Patch(KernelWrapper, "__call__", wrap, "direct kernel calls go unseen")


def _conditions(wrapper: KernelWrapper, /, **keywords: object) -> Conditions:
    given = arrays_among(wrapper, keywords)
    return Conditions(arrays=[given[name] for name in compiled(wrapper).index_lists])


def _call_directly(wrapper: KernelWrapper, keywords: dict[str, object]) -> None:
    """Each recorder that has one of the arrays records it; if none has, the innermost trace."""
    places = map(locate, arrays_among(wrapper, keywords).values())
    memories = [place.memory for place in places if place]
    tables = (memory.table() for memory in memories)
    containers = {each.recorder: each for each in tables if isinstance(each, Container)}
    if not containers:
        if BARE_CALLS:
            BARE_CALLS[-1].call(wrapper, keywords)
            return
        if is_capturing():
            raise NotCapturable(NOT_IN_CAPTURE)
        WATCHER.stop()  # No one records it, but a container's call on these arrays may be waiting.
    action: Callable[[], object] = partial(compiled(wrapper).invoke(wrapper), **keywords)
    if not any(recorder.is_running_op_on(memories) for recorder in containers):
        for container in containers.values():
            instead = action if len(containers) > 1 else None
            action = partial(call_kernel, container, wrapper, keywords, instead, named={})
    action()
