"""Compares --fast with stock pystencils, cell by cell, on random programs under random strategies.

    python benchmarks/speed/differential.py [--programs N] [--runs N] [--seed N] [KIND]

A program has its own stencils, dimensions, layout and dtype. Each run of it has its own shape,
periodicity, step count and strategy. Programs are on a data handling, and only add and
multiply, unless KIND is --physics for functions, conditions, random numbers and reductions, --lbm
for lbmpy's steps with boundaries, --patch for operators on a PatchData, or --lattice for lbmpy's
lattices. Of the last two, a third run on the simulated device.
"""

import argparse
import os
import random
from contextlib import nullcontext
from functools import partial

import numpy as np
import pystencils as ps
import sympy as sp
from patch_programs import lattice_program, patch_program
from physics_programs import physics_program

import graphdh

SIZES = (1, 2, 3, 5, 7, 13, 16, 31, 53)


def random_strategy(draw):
    options = {
        "threads": (1, 2, 3, 5),
        "depth": (0, 1, 2, 4, 9, 50),
        "rows": (0, 1, 2, 5),
        "tile": (0, 1, 3, 8),
        "padded": (0, 1),
    }
    return ",".join(f"{name}={draw.choice(values)}" for name, values in options.items())


def arrays_of(dh):
    return lambda: {name: dh.cpu_arrays[name] for name in dh.array_names}


def stencil_program(draw):
    """Returns a function that sets a run up, and gives how to get its arrays and to advance it."""
    dim, layers, values = draw.choice((2, 3)), draw.choice((1, 1, 2)), draw.choice((1, 3))
    dtype, layout = draw.choice(("float64", "float32")), draw.choice(("fzyx", "zyxf", "numpy"))
    index = f"({values})" * (values > 1)
    fields = ps.fields(f"a{index}, b{index}, c{index}: {dtype}[{dim}D]", layout=layout)

    def kernel():
        target, *sources = draw.sample(fields, 3)

        def access(field, offset, component):
            return field[offset](component) if values > 1 else field[offset]

        def mean(own):
            offsets = [tuple(draw.randint(-layers, layers) for _ in range(dim)) for _ in range(4)]
            terms = [access(draw.choice(sources), at, draw.randrange(values)) for at in offsets]
            terms += [own] * draw.randrange(2)
            return sp.Symbol("s") * sum(terms) / len(terms)

        centre = (access(target, (0,) * dim, component) for component in range(values))
        every = (slice(layers, -layers, draw.choice((1, 1, 1, 2, 3))) for _ in range(dim))
        updates = [ps.Assignment(own, mean(own)) for own in centre]
        return ps.create_kernel(
            updates, default_dtype=dtype, iteration_slice=tuple(every)
        ).compile()

    with graphdh.trace():
        kernels = [kernel() for _ in range(draw.randint(1, 3))]

    def set_up(draw):
        shape = [max(draw.choice(SIZES), layers) for _ in range(dim)]
        if dim == 2 and draw.random() < 0.2:
            shape[draw.randrange(2)] = 521
        periodic = tuple(draw.random() < 0.7 for _ in shape)
        dh = ps.create_data_handling(
            tuple(shape), periodic, default_layout=layout, default_ghost_layers=layers
        )
        for name in "abc":
            dh.add_array(name, values, dtype)
        exchanges = [dh.synchronization_function([name]) for name in "abc"]
        calls = [lambda t, k=k: dh.run_kernel(k, s=1 + 0.01 * (t % 3 - 1)) for k in kernels]
        calls += [lambda t, e=e: e() for e in draw.choices(exchanges, k=draw.randint(0, 4))]
        pairs = [draw.sample("abc", 2) for _ in range(draw.randrange(3))]
        calls += [lambda t, pair=pair: dh.swap(*pair) for pair in pairs]
        draw.shuffle(calls)
        return arrays_of(dh), lambda steps: [call(t) for t in range(steps) for call in calls]

    return set_up


def lbm_program(draw):
    from lbmpy import LatticeBoltzmannStep, LBMConfig, LBStencil, Stencil
    from lbmpy import boundaries as bc

    stencil = LBStencil(draw.choice((Stencil.D2Q9, Stencil.D2Q9, Stencil.D3Q19)))
    dim, kind = stencil.D, draw.choice(("slip", "outflow", "pressure"))
    shape = tuple(draw.choice((5, 13, 22, 37)[: 6 - dim]) for _ in range(dim))
    side = partial(ps.slicing.slice_from_direction, dim=dim)
    rest = (0,) * (dim - 1)

    def set_up(draw):
        config = LBMConfig(stencil=stencil, relaxation_rate=1.4, force=(1e-5, *rest))
        periodic = (kind == "slip", False, True)[:dim]
        flow = LatticeBoltzmannStep(shape, lbm_config=config, periodicity=periodic)
        set_boundary = flow.boundary_handling.set_boundary
        if kind != "slip":
            set_boundary(bc.UBB((0.02, *rest)), side("W"))
            outflow = bc.ExtrapolationOutflow((1, *rest), flow.method)
            set_boundary(outflow if kind == "outflow" else bc.FixedDensity(1.0), side("E"))
        set_boundary(bc.FreeSlip(stencil, normal_direction=(0, -1, 0)[:dim]), side("N"))
        set_boundary(bc.NoSlip(), side("S"))
        at = [draw.uniform(2.5, n - 2.5) for n in shape]
        set_boundary(
            bc.NoSlip(), mask_callback=lambda x, y, *z: np.hypot(x - at[0], y - at[1]) < 1.4
        )

        def by_hand(steps):
            for _ in range(steps):
                flow.time_step()

        return arrays_of(flow.data_handling), draw.choice((flow.run, by_hand))

    return set_up


def state(set_up, seed, steps):
    arrays, advance = set_up(random.Random(seed))
    noise = np.random.default_rng(0)
    for array in arrays().values():
        if array.dtype.kind == "f":
            values = (1e-3 * noise.random(array.shape)).astype(array.dtype)
            if isinstance(array, np.ndarray):
                array[...] = values
            else:
                array.set(values)
    del array  # A view that is held would keep calls from being deferred.
    for count in steps:
        advance(count)
        found = {
            name: array.copy() if isinstance(array, np.ndarray) else array.get()
            for name, array in arrays().items()
        }
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in (("programs", 20), ("runs", 25), ("seed", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    for kind in (physics_program, lbm_program, patch_program, lattice_program):
        flag = "--" + kind.__name__.removesuffix("_program")
        parser.add_argument(flag, dest="kind", action="store_const", const=kind)
    args = parser.parse_args()
    native = total = 0
    for program in range(args.seed, args.seed + args.programs):
        draw = random.Random(program)
        set_up = (args.kind or stencil_program)(draw)
        for run in range(args.runs):
            steps = [draw.randint(2, 50) for _ in range(draw.randint(1, 2))]
            os.environ["GRAPHDH_STRATEGY"] = strategy = random_strategy(draw)
            states = []
            device = {"simulate_gpu": True} if getattr(set_up, "on_device", False) else {}
            plain = graphdh.trace(**device) if device else nullcontext()
            for context in (plain, graphdh.trace(fast=True, compile="always", **device)):
                with context as trace:
                    states.append(state(set_up, run, steps))
            for name, stock in states[0].items():
                np.testing.assert_allclose(
                    states[1][name],
                    stock,
                    rtol=1e-4 if stock.dtype == np.float32 else 1e-11,
                    atol=1e-14,
                    err_msg=f"program {program}, run {run}, array {name}, {strategy}",
                )
            executed = dict(trace.graph().program.executed)
            native, total = (
                native + executed["native_kernel_calls"],
                total + executed["kernel_calls"],
            )
    print(f"{args.programs * args.runs} runs agree; {native} of {total} kernel calls were native")


main()
