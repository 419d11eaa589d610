"""What to call a kernel that pystencils calls "kernel"."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from types import FrameType

from graphdh.recording.sites import is_users

_SAYS_NOTHING = frozenset(
    ("", "kernel", "func", "function", "f", "fn", "k", "op", "kernel_function")
)
_FRAMES = 24


def name_on_stack(wrapper: object) -> str | None:
    """The name that the running code has for a kernel; an outer one beats a parameter."""
    for name, value in _candidates(sys._getframe(1)):
        if value is wrapper and name.strip("_") not in _SAYS_NOTHING:
            return name.strip("_")
    return None


def _candidates(innermost: FrameType) -> Iterator[tuple[str, object]]:
    frames = [innermost]  # not this one: that cycle would keep the callers' views alive
    while frames[-1].f_back and len(frames) < _FRAMES:
        frames.append(frames[-1].f_back)
    users = [frame for frame in frames if is_users(frame)]
    for frame in users:
        yield from list(frame.f_globals.items())
    for frame in reversed(users):
        variables = _variables(frame)
        yield from list(getattr(variables.get("self"), "__dict__", {}).items())
        yield from variables.items()
    for frame in frames:
        if frame.f_globals.get("__name__") == "lbmpy.lbstep":
            yield from _of_lbmpy_step(_variables(frame).get("self"))


def _of_lbmpy_step(step: object) -> Iterator[tuple[str, object]]:
    kernels = getattr(step, "_lbmKernels", ())
    yield from zip(
        ("collide", "stream") if len(kernels) == 2 else ("stream_collide",), kernels, strict=False
    )
    yield "macroscopic_setter", getattr(step, "_setterKernel", None)
    yield "macroscopic_getter", getattr(step, "_getterKernel", None)


def _variables(frame: FrameType) -> dict[str, object]:
    snapshot = frame.f_locals
    variables = dict(snapshot)
    code = frame.f_code
    # The frame keeps this copy of its variables, and so would keep alive what the script drops.
    # One more reference means that the script has it too, from `locals()`.
    if (
        sys.version_info < (3, 13)
        and code.co_flags & inspect.CO_OPTIMIZED
        and sys.getrefcount(snapshot) <= 3
    ):
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            snapshot.pop(name, None)
    return variables
