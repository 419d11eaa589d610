"""Times ordinary scripts, which use their arrays every few steps, against stock pystencils.

    python benchmarks/ordinary.py [SCRIPT ...] [--size N] [--modes recorded checked fast]

Each script is a function that sets a simulation up and returns `advance(steps)` and `state()`. The
modes take turns in one process, and the best of the rounds counts. A figure is how many times as
fast as stock a mode is. From 256 cells a side on, stock also runs with OpenMP, and its faster run
counts. Every mode's final state is compared with stock's.
"""

import argparse
import random
import time
from contextlib import nullcontext
from functools import cache, partial

import numpy as np
import pystencils as ps
import sympy as sp
from lbmpy.scenarios import create_lid_driven_cavity
from pystencils.timeloop import TimeLoop

import graphdh

MODES = {"recorded": {}, "checked": {"check": True}, "fast": {"fast": True}}
SCRIPTS = {}


def script(function):
    SCRIPTS[function.__name__] = function
    return function


def configured(openmp):
    config = ps.CreateKernelConfig()
    config.cpu.openmp.enable = openmp
    return config


@cache
def kernel(name, openmp):
    u, v, f = ps.fields("u, v, f: double[2D]", layout="fzyx")
    dt, total = sp.Symbol("dt"), ps.TypedSymbol("total", "float64")
    around = u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1]
    assignments = {
        "diffuse": [ps.Assignment(v.center, u.center + dt * (around - 4 * u.center))],
        "decay": [ps.Assignment(u.center, 0.999 * u.center + 1e-4)],
        "jacobi": [ps.Assignment(v.center, (around + f.center) / 4)],
        "change": [ps.AddReductionAssignment(total, (u.center - v.center) ** 2)],
    }[name]
    config = configured(openmp)
    config.ghost_layers = 1
    return ps.create_kernel(assignments, config).compile()


class Heat:
    def __init__(self, size, openmp):
        self.dh = dh = ps.create_data_handling((size, size), periodicity=True)
        dh.add_arrays("u, v, f")
        for name in "uvf":
            dh.cpu_arrays[name][...] = np.random.default_rng(0).random((size + 2, size + 2))
        self.exchange = dh.synchronization_function(["u"])
        self.diffuse = kernel("diffuse", openmp)
        self.log = []

    def step(self, dt=0.2):
        self.exchange()
        self.dh.run_kernel(self.diffuse, dt=dt)
        self.dh.swap("u", "v")

    def state(self):
        return np.append(self.dh.gather_array("u"), self.log)


def every(period, act, size, openmp):
    """Heat steps. After every so many, it logs what `act(heat)` gives."""
    heat = Heat(size, openmp)

    def advance(steps):
        for step in range(steps):
            heat.step()
            if step % period == 0:
                heat.log.append(act(heat))

    return advance, heat.state


def set_source(heat):
    heat.dh.cpu_arrays["u"][3, 3] = 2.0
    return 2.0


def reducing(period, size, openmp):
    change, total = kernel("change", openmp), np.zeros(1)

    def reduce(heat):
        total[0] = 0
        heat.dh.run_kernel(change, total=total)
        return total[0]

    return every(period, reduce, size, openmp)


SCRIPTS |= {
    "probe": partial(every, 1, lambda heat: heat.dh.cpu_arrays["u"][3, 3]),
    "gathered_probe": partial(every, 1, lambda heat: heat.dh.gather_array("u")[3, 3]),
    "source": partial(every, 1, set_source),
    "max_each_step": partial(every, 1, lambda heat: heat.dh.max("u")),
    "max_every_10": partial(every, 10, lambda heat: heat.dh.max("u")),
    "output_every_50": partial(every, 50, lambda heat: heat.dh.gather_array("u").sum()),
    "reduction_each_step": partial(reducing, 1),
    "reduction_every_10": partial(reducing, 10),
}


@script
def adaptive_dt(size, openmp):
    heat = Heat(size, openmp)

    def advance(steps):
        for _ in range(0, steps, 5):
            dt = 0.1 / float(heat.dh.max("u"))
            for _ in range(5):
                heat.step(dt)

    return advance, heat.state


def numbered(make_step, size, openmp):
    """Steps that depend on their number."""
    heat = Heat(size, openmp)

    def advance(steps):
        for step in range(steps):
            make_step(heat, step)

    return advance, heat.state


def fill_and_step(heat, step):
    heat.dh.fill("u", 1 / (1 + step), slice_obj=ps.make_slice[0, :])
    heat.step()


SCRIPTS |= {
    "changing_scalar": partial(numbered, lambda heat, step: heat.step(0.2 - 0.1 / (1 + step))),
    "fill_each_step": partial(numbered, fill_and_step),
}


@script
def random_branches(size, openmp):
    heat, decay, choices = Heat(size, openmp), kernel("decay", openmp), random.Random(0)

    def advance(steps):
        for _ in range(steps):
            heat.step()
            if choices.random() < 0.5:
                heat.dh.run_kernel(decay)
            if choices.random() < 0.3:
                heat.step(0.1)

    return advance, heat.state


@script
def sweep(size, openmp):
    """Many runs of 50 steps, each with a data handling of its own."""
    results = []

    def advance(steps):
        for _ in range(0, steps, 50):
            heat = Heat(size, openmp)
            for _ in range(50):
                heat.step()
            results.append(heat.state().sum())

    return advance, lambda: np.array(results)


@script
def multigrid(size, openmp):
    """A step is a V-cycle of three levels, between which NumPy moves the values."""
    levels, jacobi = [Heat(size >> k, openmp) for k in range(3)], kernel("jacobi", openmp)

    def smooth(level):
        for _ in range(3):
            level.exchange()
            level.dh.run_kernel(jacobi)
            level.dh.swap("u", "v")

    def cycle(fine, *coarser):
        smooth(fine)
        if coarser:
            coarse = coarser[0].dh
            coarse.cpu_arrays["f"][1:-1, 1:-1] = 1e-3 * fine.dh.cpu_arrays["u"][1:-1:2, 1:-1:2]
            coarse.fill("u", 0.0)
            cycle(*coarser)
            fine.dh.cpu_arrays["u"][1:-1:2, 1:-1:2] -= coarse.cpu_arrays["u"][1:-1, 1:-1]
            smooth(fine)

    def advance(steps):
        for _ in range(0, steps, 10):
            cycle(*levels)

    return advance, levels[0].state


@script
def time_loop_of_10(size, openmp):
    heat = Heat(size, openmp)
    loop = TimeLoop(steps=1)
    loop.add_call(heat.exchange, {})
    loop.add_call(heat.dh.run_kernel, {"kernel_function": heat.diffuse, "dt": 0.2})
    loop.add_call(heat.dh.swap, {"name1": "u", "name2": "v"})

    def advance(steps):
        for _ in range(0, steps, 10):
            loop.run(10)
            heat.log.append(heat.dh.cpu_arrays["u"][3, 3])

    return advance, heat.state


def cavity_in_runs(length, size, openmp):
    config = configured(openmp)
    cavity, log = create_lid_driven_cavity((size, size), relaxation_rate=1.8, config=config), []

    def advance(steps):
        for _ in range(0, steps, length):
            cavity.run(length)
            log.append(float(cavity.velocity[3, 3, 0]))

    return advance, lambda: np.array(log, float)


SCRIPTS |= {f"lbmpy_run_{length}": partial(cavity_in_runs, length) for length in (1, 10)}


def measure(name, options, openmp, args):
    """The seconds of a step, and the final state."""
    clock = time.thread_time if args.cpu_time else time.perf_counter
    kernel.cache_clear()  # A script makes its kernels while it is traced.
    with nullcontext() if options is None else graphdh.trace(**options):
        advance, state = SCRIPTS[name](args.size, openmp)
        seconds = []
        for _ in range(1 + args.rounds):  # The first finds the loops, and loads their code.
            start = clock()
            advance(args.steps)
            final = state()
            seconds.append(clock() - start)
    return min(seconds[1:]) / args.steps, final


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scripts", nargs="*", metavar="SCRIPT", help=f"of {', '.join(SCRIPTS)}")
    parser.add_argument("--size", type=int, default=32, help="cells along each axis")
    parser.add_argument("--steps", type=int, default=1000, help="in a round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--warm", action="store_true", help="the caches are filled already")
    parser.add_argument("--cpu-time", action="store_true", help="of one thread, on a busy machine")
    args = parser.parse_args()
    if unknown := set(args.scripts) - SCRIPTS.keys():
        parser.error(f"there is no script {min(unknown)!r}")
    print(f"{'script':22}{'stock µs':>10}" + "".join(f"{mode:>10}" for mode in args.modes))
    for name in args.scripts or SCRIPTS:
        if not args.warm:
            measure(name, {"fast": True, "compile": "always"}, False, args)
        stock, expected = measure(name, None, False, args)
        if args.size >= 256:
            stock = min(stock, measure(name, None, True, args)[0])
        row = f"{name:22}{stock * 1e6:10.1f}"
        for mode in args.modes:
            seconds, final = measure(name, MODES[mode], False, args)
            np.testing.assert_allclose(final, expected, rtol=1e-9, atol=1e-12, err_msg=name)
            row += f"{stock / seconds:10.2f}"
        print(row, flush=True)


if __name__ == "__main__":
    main()
