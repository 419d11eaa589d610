"""Before a loop's code first runs on a device, one period of it is compared with stock's kernels.

Both run on copies, one after the other, so the device needs room for one copy of what the loop
writes. That code has passed is kept in the cache, for that kind of device and that driver.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache

from graphdh.arrays import HostArray, copy_of, on_host, set_values
from graphdh.gpu import Gpu
from graphdh.ir.buffer import Buffer
from graphdh.ir.ops import Launch, Loop, Node
from graphdh.ir.program import walk
from graphdh.ir.region import EMPTY, Region
from graphdh.runtime.backends.interface import Run, Unfit
from graphdh.runtime.backends.stock import indices, with_slot
from graphdh.runtime.cache import entry_name, readable_folders, writable_folder
from graphdh.runtime.comparison import first_difference

Kernels = Sequence[tuple[str, str]]


def has_passed(gpu: Gpu, kernels: Kernels) -> bool:
    name = _entry(gpu, tuple(kernels))
    return any((folder / name).exists() for folder in readable_folders())


def note_passed(gpu: Gpu, kernels: Kernels) -> None:
    with suppress(OSError):  # It is then checked again.
        (writable_folder() / _entry(gpu, tuple(kernels))).touch()


@lru_cache(maxsize=256)
def _entry(gpu: Gpu, kernels: Kernels) -> str:
    return entry_name(*_described(gpu), *(text for _, text in kernels)) + ".checked"


@cache
def _described(gpu: Gpu) -> tuple[str, ...]:
    runtime = gpu.cupy.cuda.runtime
    name = runtime.getDeviceProperties(gpu.number)["name"]
    versions = gpu.cupy.__version__, runtime.runtimeGetVersion(), runtime.driverGetVersion()
    return tuple(map(str, (name, *versions)))


def first_period(body: Iterable[Node]) -> tuple[Node, ...]:
    """With each loop run once. In a plan, that is a whole period of its swaps."""
    return tuple(Loop(1, first_period(n.body)) if isinstance(n, Loop) else n for n in body)


def difference(
    gpu: Gpu, body: Sequence[Node], run: Run, natively: Callable[[Run], None], has_parts: bool
) -> str | None:
    """The first cell in which `natively` and stock differ. Raises `Unfit` if memory runs out.

    With `has_parts`, a launch may stand for only some of its kernel's cells, such as the interior.
    """
    ops = [op for op, _ in walk(body)]
    written = dict.fromkeys(e.buffer for op in ops for e in op.effects if e.may_write)

    def on_stock(on_copies: Run) -> None:
        for op in ops:
            if has_parts and isinstance(op, Launch) and op.space:
                _run_part(op, on_copies)
            else:
                with_slot(op, on_copies)()

    # The copies go back to the system, for other programs. CuPy's pool keeps each stream's free
    # blocks apart, and those of the script's streams may still be in use by a graph of its own.
    stream = gpu.new_stream()
    gpu.wait()
    try:
        with gpu.using(stream):
            expected = _results(run, written, on_stock)
            return first_difference(_results(run, written, natively), expected)
    except MemoryError:
        megabytes = sum(buffer.nbytes for buffer in written) / 1e6
        raise Unfit(
            f"a GPU loop is first checked against stock on copies, and their {megabytes:,.0f} MB "
            "do not fit in memory; free that much for one run"
        ) from None
    finally:
        with gpu.entered():
            stream.synchronize()
            gpu.cupy.get_default_memory_pool().free_all_blocks(stream)


def _run_part(op: Launch, run: Run) -> None:
    """Stock's kernel visits all of its cells, so those of other parts get their old values back."""
    arrays, written = run.resources.arrays, dict[Buffer, Region]()
    for effect in (effect for effect in op.effects if effect.may_write):
        written[effect.buffer] = written.get(effect.buffer, EMPTY) | effect.may_write
    others = [
        arrays[buffer][index]
        for buffer, cells in written.items()
        for index in indices(buffer.cells - cells, buffer.value_shape)
    ]
    before = list(map(on_host, others))
    with_slot(op, run)()
    for view, values in zip(others, before, strict=True):
        set_values(view, values)


def _results(
    run: Run, written: Collection[Buffer], action: Callable[[Run], None]
) -> dict[Buffer, HostArray]:
    arrays = run.resources.arrays
    copies = {buffer: copy_of(arrays[buffer]) for buffer in written}
    # Without the library's whole exchanges, stock copies just the cells that the plan names.
    action(Run(replace(run.resources, arrays={**arrays, **copies}, exchanges=()), run.sites))
    return {buffer: on_host(copy) for buffer, copy in copies.items()}
