"""One kernel as a library of its own, which any loop that calls the kernel can then use."""

from __future__ import annotations

from dataclasses import dataclass, field

from graphdh.codegen.cpp import kernels
from graphdh.codegen.cpp.text import FOR_KERNELS, fixed
from graphdh.ir.buffer import Buffer
from graphdh.ir.kernel import Source
from graphdh.planning.padding import Strides
from graphdh.planning.stage import Stage

ENTRY = "graphdh_kernel"
"""The library's one function, a `Stage::run`."""

# Constant strides and bounds make faster code, and another library for each shape.
_WORTH_SPECIALISING = 1000


@dataclass
class _Numbers:
    specialise: bool
    numbers: list[int | Buffer] = field(default_factory=list)

    def address(self, buffer: Buffer, offset: int) -> str:
        shift = f" + {self._passed(offset)}" if offset else ""
        return f"Address{{call.memory[{self._passed(buffer)}]{shift}}}"

    def number(self, value: int) -> str:
        return str(value) if self.specialise else self._passed(value)

    def _passed(self, value: int | Buffer) -> str:
        self.numbers.append(value)
        return f"numbers[{len(self.numbers) - 1}]"


def kernel_unit(stage: Stage, source: Source, strides: Strides) -> tuple[str, list[int | Buffer]]:
    """The text, and the `Stage::numbers` that it expects. A buffer stands for its slot."""
    dense = stage.grid is not None and stage.index_list is None
    spell = _Numbers(dense and stage.work > _WORTH_SPECIALISING)
    call = kernels.call(stage, source, "code", strides, spell)
    code = kernels.code(stage, source, strides)
    includes = "".join(f"#include {header}\n" for header in kernels.headers(source))
    own = "\n".join(map(fixed, FOR_KERNELS))
    text = f"""{includes}
{own}
{kernels.definition(code, "code")}
using namespace graphdh;

extern "C" __attribute__((flatten)) void {ENTRY}(const Call &call, const Part &part) {{
    const Index *numbers = call.stage->numbers;
{call}
}}
"""
    return text, spell.numbers
