"""A kernel's C text."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from pystencils.codegen import driver

from graphdh.adapters.patches import Patch
from graphdh.frontend.signature import parameters
from graphdh.ir.kernel import Arithmetic, Element, Parameter, Role, Source

_LOOP_NEST = "graphdh.loop_nest"


def source(kernel: Any, compiler: tuple[str, ...] = ()) -> Source:
    """The code that pystencils compiles."""
    headers = tuple(sorted(kernel.required_headers))
    return Source(kernel.name, _code(kernel), parameters(kernel), headers, compiler)


def host_source(kernel: Any, compiler: tuple[str, ...] = ()) -> Source | None:
    """The code that a native loop runs on the host; None if there is none.

    It is `partial` for a kernel without reductions that was made while `source_patches` were in.
    """
    # Stock's wrapper hands such a field's code a view that no `Window` tells of.
    if not kernel.target.is_cpu() or any(hasattr(f, "view_ndarray") for f in kernel.get_fields()):
        return None
    loops, added, free, body = kernel.metadata.get(_LOOP_NEST) or ("", (), (), None)
    own = {parameter.name: parameter for parameter in parameters(kernel)}
    if not (loops and own.keys() >= set(free)):
        return source(kernel, compiler)
    takes = tuple(own[name] for name in free)
    takes += tuple(Parameter(name, ctype, Role(role), *rest) for name, ctype, role, *rest in added)
    declared = ",\n".join(f"   {parameter.ctype} {parameter.name}" for parameter in takes)
    code = f"void {kernel.name}(\n{declared})\n{{\n{loops}\n}}"
    headers = tuple(sorted(_scalar_headers(kernel)))
    return Source(kernel.name, code, takes, headers, compiler, body and _arithmetic(*body))


def source_patches() -> list[Patch]:
    owner = getattr(driver, "BaseCodegenDriver", driver.DefaultKernelCreationDriver)
    loss = "native loops run each kernel whole"
    return [Patch(owner, "_materialize_iteration_space", _keeping_loop_nest, loss)]


def _keeping_loop_nest(materialize: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    @wraps(materialize)
    def call(self: Any, body: Any) -> Any:
        # Whatever cannot be printed again still has pystencils' own text.
        with suppress(Exception):
            from graphdh.frontend.loop_nest import print_loop_nest

            if self._target.is_cpu() and not self._ctx.reduction_data:
                self._ctx.metadata[_LOOP_NEST] = print_loop_nest(self._ctx, body)
        return materialize(self, body)

    return call


def _arithmetic(ctype: str, elements: Any, assignments: Any) -> Arithmetic:
    return Arithmetic(ctype, tuple(Element(*each) for each in elements), tuple(assignments))


def _code(kernel: Any) -> str:
    with suppress(ImportError, AttributeError):  # The printer rests on private parts.
        from graphdh.frontend.printer import Printer

        return str(Printer()(kernel))
    return str(kernel.get_c_code())


def _scalar_headers(kernel: Any) -> set[str]:
    vector = ("x86", "neon", "sve", "intrin")
    return {name for name in kernel.required_headers if not any(part in name for part in vector)}
