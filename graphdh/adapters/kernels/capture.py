"""What graphdh keeps of each kernel that pystencils generates.

    assignments ──► parsed body ──► loops, optimisation, lowering ──► kernel
         │               │                                              │
   `GeneratorCall`  `Capture.body`  ◄───── `recovery`, if the hooks were out

The parsed body is the same for every target, and is still free of strides, vectors and threads.
Footprints and native code come from it. The generator's call lets pystencils make the kernel again:
for the host, if it was made for a GPU, and for one block of the domain, under MPI.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import wraps
from importlib.util import find_spec
from typing import Self, TypeAlias

from pystencils import AUTO, AssignmentCollection, CreateKernelConfig
from pystencils.backend.ast.structural import PsBlock
from pystencils.codegen import Kernel
from pystencils.codegen import driver as drivers

from graphdh.adapters.patches import Patch
from graphdh.ir.body.tree import Body
from graphdh.ir.errors import Unanalysable
from graphdh.ir.trace_file import decode_body, encode_body

_LACKING: str | None = None
"""Why no kernel can be captured, if this version of pystencils has moved a part of its backend."""
try:
    from graphdh.adapters.kernels.parsing import parse_in_driver
    from graphdh.adapters.kernels.recovery import recovered_body
except (ImportError, AttributeError) as error:
    _LACKING = f"this pystencils' backend is not as expected ({error})"
    warnings.warn(f"graphdh: {_LACKING}, so all kernels are barriers", RuntimeWarning, stacklevel=2)

_KEY = "graphdh.capture"
"""In a kernel's metadata, which goes along when the kernel is copied or pickled."""

Driver: TypeAlias = drivers.DefaultKernelCreationDriver
"""A code generator: this one, or since pystencils 2.1 that of `ps.flow`."""


@dataclass(frozen=True, eq=False)
class GeneratorCall:
    """The call of a code generator, safe from the script's later changes."""

    driver: type[Driver]
    config: CreateKernelConfig
    arguments: tuple[object, ...]
    keywords: Mapping[str, object]

    def repeat(self, driver: Driver) -> Kernel:
        """The kernel that another generator makes of the same assignments."""
        return driver(*self.arguments, **self.keywords)


@dataclass(frozen=True, eq=False)
class Capture:
    body: Body | None
    failure: str | None = None
    """Why there is no body."""
    generator_call: GeneratorCall | None = None
    """None for a kernel from before the trace, or from a pickle."""

    def known_body(self) -> Body:
        """Raises `Unanalysable` unless all that the kernel does is known."""
        if self.body is None or self.body.opaque:
            raise Unanalysable(self.body.opaque if self.body else self.failure)
        return self.body

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __reduce__(self) -> tuple[type[bytes], tuple[bytes]]:
        """It is unpickled as plain bytes, so that the kernel loads where graphdh is missing."""
        return bytes, (encode_body(self.body) if self.body else b"",)


def capture_of(kernel: Kernel) -> Capture:
    """It never raises, and does not keep the kernel alive."""
    kept = kernel.metadata.get(_KEY)
    if isinstance(kept, Capture):
        return kept
    capture = _attempt(lambda: (kept and decode_body(kept)) or recovered_body(kernel))
    kernel.metadata[_KEY] = capture
    return capture


def capture_patches() -> Iterator[Patch]:
    """The hooks that leave its `Capture` on each new kernel."""
    generators = [drivers.DefaultKernelCreationDriver]
    if find_spec("pystencils.flow.codegen"):  # Since pystencils 2.1.
        from pystencils.flow.codegen import FlowCodegenDriver

        generators.append(FlowCodegenDriver)
    base = getattr(drivers, "BaseCodegenDriver", drivers.DefaultKernelCreationDriver)
    loss = "all but the plainest kernels are barriers"
    yield Patch(base, "_materialize_iteration_space", _keeping_body, loss)
    for generator in generators:
        loss = "kernels cannot be distributed"
        yield Patch(generator, "__call__", _keeping_call, loss)


def _keeping_body(
    materialize: Callable[[Driver, PsBlock], PsBlock],
) -> Callable[[Driver, PsBlock], PsBlock]:
    @wraps(materialize)
    def call(driver: Driver, kernel_body: PsBlock) -> PsBlock:
        capture = _attempt(lambda: _parsed(driver, kernel_body))
        with suppress(AttributeError):
            driver._ctx.metadata[_KEY] = capture  # pystencils hands it on to the kernel
        return materialize(driver, kernel_body)

    return call


def _keeping_call(generate: Callable[..., Kernel]) -> Callable[..., Kernel]:
    @wraps(generate)
    def call(driver: Driver, *arguments: object, **keywords: object) -> Kernel:
        kernel = generate(driver, *arguments, **keywords)
        with suppress(AttributeError):
            config = replace(
                driver._cfg, cpu=deepcopy(driver._cfg.cpu), gpu=deepcopy(driver._cfg.gpu)
            )
            copies = (
                a.copy() if isinstance(a, list | AssignmentCollection) else a for a in arguments
            )
            made_by = GeneratorCall(type(driver), config, tuple(copies), keywords)
            kernel.metadata[_KEY] = replace(capture_of(kernel), generator_call=made_by)
        return kernel

    return call


def _attempt(parse: Callable[[], Body]) -> Capture:
    """A change in pystencils must not break the script."""
    try:
        return Capture(None, _LACKING) if _LACKING else Capture(parse())
    except Unanalysable as error:
        return Capture(None, str(error))
    except Exception as error:
        return Capture(None, f"this pystencils' code generator is not as expected ({error!r})")


def _parsed(driver: Driver, kernel_body: PsBlock) -> Body:
    config = driver._cfg
    by_hand = not driver._target.is_cpu() and config.gpu.get_option("manual_launch_grid")
    strides_over_all = config.gpu.get_option("indexing_scheme").name.startswith("Gridstrided")
    return replace(
        parse_in_driver(driver._ctx, kernel_body),
        visits_all=not by_hand or strides_over_all,
        chosen_sweep=config.iteration_slice is not None or config.ghost_layers not in (None, AUTO),
    )
