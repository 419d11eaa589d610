"""Whether time grows linearly with a script, as ratios to stock pystencils in the same run.

python benchmarks/growth.py [fills] [sweep]
"""

import gc
import math
import sys
import time
from contextlib import nullcontext
from functools import cache, partial

import pystencils as ps

import graphdh

MODES = {
    "stock": nullcontext,
    "recorded": graphdh.trace,
    "checked": partial(graphdh.trace, check=True),
    "fast": partial(graphdh.trace, fast=True, compile="always"),
}


@cache
def smoothing():
    u, v = ps.fields("u, v: double[2D]", layout="fzyx")
    mean = (u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1]) / 4
    return ps.create_kernel(ps.Assignment(v.center, mean + 1)).compile()


def grid(side, value):
    dh = ps.create_data_handling((side, side), periodicity=True)
    for field in dh.add_arrays("u, v"):
        dh.fill(field.name, value, ghost_layers=True)
    return dh


def advance(dh, steps):
    exchange, kernel = dh.synchronization_function(["u"]), smoothing()
    for _ in range(steps):
        exchange()
        dh.run_kernel(kernel)
        dh.swap("u", "v")


def fills(count):
    """A disc, set with one fill for each cell of the grid, and then 300 steps."""
    side = math.isqrt(count)
    dh = grid(side, 0.0)
    for x in range(side):
        for y in range(side):
            inside = math.hypot(x - side / 2, y - side / 2) < side / 4
            dh.fill("u", float(inside), slice_obj=[x, y])
    advance(dh, 300)
    return dh.max("u")


def sweep(count):
    """Runs of 100 steps at 32², of which each handling and each gathered array is kept."""
    kept = []
    for run in range(count):
        dh = grid(32, float(run))
        advance(dh, 100)
        kept.append((dh, dh.gather_array("u")))
    return sum(array.mean() for _, array in kept)


def measured(script, size, mode):
    """The script's result, and the CPU seconds up to the end of the trace, with its checks."""
    gc.collect()
    start = time.process_time()
    with MODES[mode]():
        result = script(size)
    return result, time.process_time() - start


def compare(script, size):
    for mode in MODES:  # imports and compiling are no part of the growth
        measured(script, size // 10, mode)
    gc.freeze()
    for each in (size, 10 * size):
        results, seconds = zip(*(measured(script, each, mode) for mode in MODES), strict=True)
        assert all(math.isclose(result, results[0]) for result in results)
        ratios = (
            f"{mode} {took / seconds[0]:.1f}x" for mode, took in zip(MODES, seconds, strict=True)
        )
        print(f"{script.__name__} {each:,}: {seconds[0]:.2f} s;", ", ".join(ratios), flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("fills", "sweep"):
        compare(*{"fills": (fills, 4096), "sweep": (sweep, 100)}[name])
