"""Compiles kernels through CuPy, which keeps them in a cache of its own."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import lru_cache
from threading import Lock

from graphdh.gpu import Gpu
from graphdh.runtime.backends.interface import CompilerThread
from graphdh.runtime.libraries import BuildError

_ONE_AT_A_TIME = Lock()
"""The stretches of a plan have kernels in common, which would else be compiled once for each."""


@lru_cache(maxsize=1024)
def function(gpu: Gpu, text: str, name: str) -> Callable[..., object]:
    """Takes the blocks, the threads and the arguments. Raises `BuildError`."""
    try:
        with gpu.entered():
            module = gpu.cupy.RawModule(code=text, options=("-std=c++17",))
            kernel: Callable[..., object] = module.get_function(name)
    except (gpu.cupy.cuda.compiler.CompileException, RuntimeError) as error:
        lines = str(error).splitlines()
        cause = next((line for line in lines if "error" in line), "".join(lines[:1]))
        message = f"compiling a GPU loop failed ({cause[:200]}); please report this"
        raise BuildError(message) from None
    return kernel


class Compilation:
    """Compiles some kernels, by name and text, in a thread. NVRTC lets the script run meanwhile."""

    def __init__(self, gpu: Gpu, kernels: Collection[tuple[str, str]]) -> None:
        self._failure: Exception | None = None
        self._thread = CompilerThread(target=self._compile, args=(gpu, kernels))
        self._thread.start()

    def is_done(self) -> bool:
        """Raises `BuildError` if it has failed."""
        is_done = not self._thread.is_alive()
        if self._failure:
            raise BuildError(str(self._failure))
        return is_done

    def wait(self, seconds: float) -> None:
        self._thread.join(max(seconds, 0))

    def _compile(self, gpu: Gpu, kernels: Collection[tuple[str, str]]) -> None:
        try:
            for name, text in kernels:
                with _ONE_AT_A_TIME:
                    function(gpu, text, name)
        except Exception as error:
            self._failure = error
