"""What recording costs, as ratios to stock pystencils in the same run.

python benchmarks/recording.py [step] [accesses] [lowering]
"""

import contextlib
import io
import json
import random
import runpy
import statistics
import sys
import time
import timeit
from itertools import pairwise
from pathlib import Path

import numpy as np
import pystencils as ps
from pystencils.timeloop import TimeLoop

import graphdh

WORKLOADS = Path(__file__).parents[1] / "examples" / "workloads"


def seconds_per_step(context, script, *arguments):
    sys.argv = [script, *map(str, arguments)]
    with contextlib.redirect_stdout(io.StringIO()) as out, context:
        runpy.run_path(str(WORKLOADS / script), run_name="__main__")
    return json.loads(out.getvalue())["seconds_per_step"]


def step():
    """The time of a step, recorded against stock: the median of nine interleaved pairs."""
    sys.path.insert(0, str(WORKLOADS))
    for script, size, steps in (
        ("heat.py", 32, 20_000),
        ("heat.py", 512, 1_000),
        ("cahn_hilliard.py", 32, 10_000),
        ("channel.py", 32, 2_000),
        ("bare_heat.py", 32, 20_000),
    ):
        run = script, "--size", size, "--steps", steps, "--warmup", 10
        pairs = [
            [
                seconds_per_step(context, *run)
                for context in (contextlib.nullcontext(), graphdh.trace())
            ]
            for _ in range(9)
        ]
        stock = statistics.median(stock for stock, _ in pairs)
        ratio = statistics.median(recorded / stock for stock, recorded in pairs)
        print(f"{script} {size}: stock {stock * 1e6:.1f} µs a step, recorded {ratio:.2f}x")


def accesses():
    """The microseconds that one more thing in each step of heat at 32² adds to stock's."""
    sys.path.insert(0, str(WORKLOADS.parents[1] / "tests"))
    from support.simulations import Heat, summation

    total = np.zeros(1)
    extras = {
        "gather_array": lambda heat: heat.dh.gather_array("u"),
        "cpu_arrays": lambda heat: heat.dh.cpu_arrays["u"],
        "iterate": lambda heat: next(heat.dh.iterate())["u"],
        "reduction": lambda heat: heat.dh.run_kernel(summation(), total=total),
        "direct call": lambda heat: heat.diffuse(**heat.dh.cpu_arrays, rate=0.1),
        "TimeLoop.run": lambda heat: heat.loop.run(2),
    }
    for name, extra in extras.items():
        times = []
        for context in (contextlib.nullcontext(), graphdh.trace(), graphdh.trace(fast=True)):
            with context:
                heat = Heat(shape=(32, 32))
                heat.loop = heat.timeloop(TimeLoop()) if name == "TimeLoop.run" else None
                times.append(
                    min(timeit.repeat(lambda h=heat, e=extra: e(h.run(1)), number=500)) / 500
                )
        added = (f"{(each - times[0]) * 1e6:.0f}" for each in times[1:])
        print(
            f"{name}: stock {times[0] * 1e6:.0f} µs a step; recording adds {{}}, fast {{}}".format(
                *added
            )
        )


def lowering():
    """Calls in a random order, which hardly roll: the time per op should not grow."""
    for calls in (10_000, 100_000):
        dh = graphdh.create_data_handling((8, 8), periodicity=True)
        names = [dh.add_array(f"a{index}").name for index in range(40)]
        u, v = ps.fields("a0, a1: double[2D]", layout="fzyx")
        kernel = ps.create_kernel(ps.Assignment(v.center, u[1, 0] + u[0, -1])).compile()
        exchanges = [dh.synchronization_function([name]) for name in names]
        choose = random.Random(0)
        marks = [time.perf_counter()]
        for _ in range(calls // 4):
            choose.choice(exchanges)()
            dh.run_kernel(kernel)
            dh.swap("a0", choose.choice(names))
            dh.swap("a1", choose.choice(names))
        marks.append(time.perf_counter())
        graph = dh.graph()
        marks.append(time.perf_counter())
        graph.to_networkx()
        marks.append(time.perf_counter())
        ops = len(str(graph).splitlines())
        costs = ((after - before) / ops * 1e6 for before, after in pairwise(marks))
        print(
            f"{ops:,} ops, µs an op: recording {{:.1f}}, lowering {{:.1f}}, graph {{:.1f}}".format(
                *costs
            )
        )


if __name__ == "__main__":
    for name in sys.argv[1:] or ("step", "accesses", "lowering"):
        {"step": step, "accesses": accesses, "lowering": lowering}[name]()
