"""Which JIT compiled a kernel, and with which command.

A kernel names a JIT, but any other may have compiled it, and the result does not say which did. So
a hook notes the JIT of each compilation. For one that came before the hook, the evidence is the
name of the loaded file, which `CpuJit` makes from a digest of the code and of its whole command.
"""

from __future__ import annotations

import hashlib
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import wraps
from itertools import product
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
from pystencils import Target
from pystencils.codegen import Kernel
from pystencils.include import get_pystencils_include_path
from pystencils.jit import CpuJit, JitBase, KernelWrapper
from pystencils.jit.cpu import ClangInfo, GccInfo
from pystencils.jit.cpu.default_module_builder import DefaultExtensionModuleBuilder

from graphdh.adapters.kernels.host_version import host_jit
from graphdh.adapters.patches import Patch
from graphdh.ir.kernel import is_fast_math
from graphdh.recording.recorder import flush_all

_OPTIMISATION_LEVELS = ("fast", "3", "2", "1", "0", "s", "g", None)


@dataclass(frozen=True)
class Compiler:
    jit: JitBase | None = None
    """Compiles another kernel in the same way. None if it is unknown."""
    command: tuple[str, ...] = ()
    """The program and its flags for the host, less the JIT's include folders. Empty if unknown."""


_COMPILERS: WeakKeyDictionary[KernelWrapper, Compiler] = WeakKeyDictionary()


def compiler_of(wrapper: KernelWrapper) -> Compiler:
    """What really built this compiled kernel, as far as that can be proven."""
    if wrapper not in _COMPILERS:
        _COMPILERS[wrapper] = _from_evidence(wrapper)
    return _COMPILERS[wrapper]


def own_compiler(kernel: Kernel) -> Compiler:
    """What `kernel.compile()` would use."""
    return _described(getattr(kernel, "_jit", None))


def note_compiler(wrapper: KernelWrapper, jit: JitBase) -> None:
    _COMPILERS[wrapper] = _described(jit)


def compiler_patches() -> list[Patch]:
    loss = "a kernel with flags of its own may stay on stock pystencils"
    return [Patch(CpuJit, "compile", _noting_the_jit, loss, needs=("_cxx", "_cxx_fixed_flags"))]


def _noting_the_jit(
    stock: Callable[[CpuJit, Kernel], KernelWrapper],
) -> Callable[[CpuJit, Kernel], KernelWrapper]:
    @wraps(stock)
    def compile(jit: CpuJit, kernel: Kernel) -> KernelWrapper:
        # Loading a fast-math library may make the thread flush tiny numbers to zero from then on.
        # The calls that the script has already made must not feel that.
        if sys.float_info.min / 2 and is_fast_math([*jit._cxx_fixed_flags]):
            flush_all()
        wrapper = stock(jit, kernel)
        note_compiler(wrapper, jit)
        return wrapper

    return compile


def _described(jit: JitBase | None) -> Compiler:
    if not (isinstance(jit, CpuJit) and hasattr(jit, "_cxx_fixed_flags")):
        return Compiler(jit)
    jit = copy(jit)  # The script may change its flags for the next kernel.
    jit._cxx_fixed_flags = list(jit._cxx_fixed_flags)
    if (
        _overrides_the_build(jit)
        or type(jit._ext_module_builder) is not DefaultExtensionModuleBuilder
    ):
        return Compiler(jit)
    folders = (sysconfig.get_path("include"), get_pystencils_include_path(), np.get_include())
    includes = {f"-I{folder}" for folder in folders}
    return Compiler(jit, (jit._cxx, *(f for f in jit._cxx_fixed_flags if f not in includes)))


def _overrides_the_build(jit: CpuJit | type[CpuJit]) -> bool:
    """Such a JIT may run any command, whatever its flags say."""
    build = jit._compile_extension_module
    return getattr(build, "__func__", build) is not CpuJit._compile_extension_module


def _from_evidence(wrapper: KernelWrapper) -> Compiler:
    kernel, own = wrapper.kernel, getattr(wrapper.kernel, "_jit", None)
    if kernel.target.is_gpu():  # The command is for its host version.
        return Compiler(own, _described(host_jit()).command)
    # The digest does not tell a subclass with a command of its own from its base class.
    if not any(map(_overrides_the_build, _subclasses(CpuJit))):
        with suppress(AttributeError):  # No `CpuJit` has built it.
            stem = Path(wrapper._module.__file__).name.partition(".")[0]
            builder = DefaultExtensionModuleBuilder(GccInfo())
            code = builder.render_module(kernel, wrapper._module.__name__).encode()
            for jit in _likely_jits(own):
                command = " ".join([jit._cxx, *jit._cxx_fixed_flags]).encode()
                if stem == f"module_{hashlib.sha256(code + command).hexdigest()}":
                    return _described(jit)
    return Compiler(None if type(own) is CpuJit else own)


def _likely_jits(own: JitBase | None) -> Iterator[CpuJit]:
    """The kernel's own, and those that differ from it or from the default in no extra flag."""
    infos = [GccInfo(), ClangInfo()]
    if isinstance(own, CpuJit):
        yield own
        infos.insert(0, own._compiler_info)
    targets = (Target.CurrentCPU, Target.GenericCPU)
    for info, level, openmp in product(infos, _OPTIMISATION_LEVELS, (True, False)):
        for target in dict.fromkeys((info.target, *targets)):
            yield CpuJit(replace(info, optlevel=level, openmp=openmp, target=target))


def _subclasses(kind: type[CpuJit]) -> Iterator[type[CpuJit]]:
    for each in kind.__subclasses__():
        yield each
        yield from _subclasses(each)
