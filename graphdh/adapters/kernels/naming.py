"""What to call a kernel that pystencils calls "kernel"."""

from __future__ import annotations

from collections.abc import Iterator
from types import FrameType

from pystencils.flow import Operator

from graphdh.recording.frame_values import variables_of
from graphdh.recording.variables import running_frames, script_variables

_SAYS_NOTHING = frozenset(
    ("", "kernel", "func", "function", "f", "fn", "k", "op", "operator", "kernel_function")
)


def name_on_stack(wrapper: object) -> str | None:
    """The name that the running code has for a kernel; an outer one beats a parameter."""
    for name, value in _candidates(running_frames()):
        has_it = value is wrapper or (
            type(value) is Operator and vars(value).get("_func") is wrapper
        )
        if has_it and name.strip("_") not in _SAYS_NOTHING:
            return name.strip("_")
    return None


def _candidates(frames: list[FrameType]) -> Iterator[tuple[str, object]]:
    yield from script_variables(frames)
    for frame in frames:
        if frame.f_globals.get("__name__") == "lbmpy.lbstep":
            yield from _of_lbmpy_step(variables_of(frame).get("self"))


def _of_lbmpy_step(step: object) -> Iterator[tuple[str, object]]:
    kernels = getattr(step, "_lbmKernels", ())
    yield from zip(
        ("collide", "stream") if len(kernels) == 2 else ("stream_collide",), kernels, strict=False
    )
    yield "macroscopic_setter", getattr(step, "_setterKernel", None)
    yield "macroscopic_getter", getattr(step, "_getterKernel", None)
