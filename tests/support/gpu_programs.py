"""Random scripts for a GPU, which run on stock pystencils just as they do under graphdh."""

import random
from contextlib import ExitStack
from functools import cache

import numpy as np
import pystencils as ps
import sympy as sp
from pystencils.boundaries import BoundaryHandling, Dirichlet, Neumann
from pystencils.sympyextensions.random import Philox
from pystencils.timeloop import TimeLoop

GPU, CPU = ps.Target.GPU, ps.Target.CPU
# They live for ever, since pystencils' own cache takes a new float at an old address for the old.
RATES = [0.1 + 0.003 * n for n in range(37)]
STEPS = list(range(300, 2000))


@cache
def kernels(device, dim, layout, dtype):
    """By name. They take arrays of any size. `device` only keeps those of two devices apart."""
    a, b, c = ps.fields(f"a(2), b(2), c(2): {dtype}[{dim}D]", layout=layout)
    rate, step = sp.Symbol("rate"), ps.TypedSymbol("step", "int64")
    total = ps.TypedSymbol("total", dtype)

    def around(field, n):
        return sum(field.neighbor(axis, by)(n) for axis in range(dim) for by in (-1, 1))

    def make(updates, target=GPU, **options):
        options = options or {"ghost_layers": 1}
        return ps.create_kernel(updates, target=target, default_dtype=dtype, **options).compile()

    numbers, draw = Philox("noise", dtype, dim).get_random_vector(step)
    corner = (-1, 1, 1)[:dim]
    stride = 1 if ps.__version__.startswith("2.0") else 2  # 2.0 cannot size that launch.
    every_other = (slice(1, -1, stride), *(slice(1, -1),) * (dim - 1))
    spread = [a(n) + rate * (around(a, n) - 2 * dim * a(n)) / dim for n in range(2)]
    blend = [sp.Max(b(1), c(0)) / 2 + b[corner](0) / 4, sp.sqrt(sp.Abs(b(0) * c(1))) + rate / 8]
    return {
        "spread": make([ps.Assignment(b(n), spread[n]) for n in range(2)]),
        "blend": make([ps.Assignment(c(n), blend[n]) for n in range(2)]),
        "stir": make(
            [draw, ps.Assignment(a(0), (a(0) + numbers[1]) / 2)], iteration_slice=every_other
        ),
        "peak": make([ps.MaxReductionAssignment(total, a(0) - c.neighbor(0, 1)(1))]),
        "host": make([ps.Assignment(c(0), (c(0) + c(1)) / 2)], CPU),
    }


def run(seed, cupy, device, shape=(9, 6), layout="fzyx", dtype="float64", walls=False):
    """All that the script saw, and then every cell of both sides."""
    draw, seen = random.Random(seed), []
    number = draw.randrange(cupy.cuda.runtime.getDeviceCount())
    periodic = (not walls, *(True for _ in shape[1:]))
    with cupy.cuda.Device(number):  # Stock's transfers can fail if another device is current.
        dh = ps.create_data_handling(shape, periodic, layout, GPU, device_number=number)
        for n, name in enumerate("abc"):
            dh.add_array(name, 2, dtype)
            cupy.cuda.Device().synchronize()
            dh.cpu_arrays[name][...] = np.random.default_rng(n).random(dh.cpu_arrays[name].shape)
        total = cupy.zeros(1, dtype)
    dh.all_to_gpu()
    cupy.cuda.Device(number).synchronize()
    made = kernels(device, len(shape), layout, dtype)
    calls = _step(draw, dh, made, walls, cupy.cuda.Device(number).synchronize)
    for _ in range(2):
        with ExitStack() as stack:
            if draw.random() < 0.3:
                stack.enter_context(cupy.cuda.Device(number))
                stream = stack.enter_context(cupy.cuda.Stream(non_blocking=True))
                stack.callback(stream.synchronize)
            _advance(draw, dh, calls, made, total)
        dh.to_cpu("b")
        seen += [dh.gather_array("b").copy(), total.get()]
    arrays = (*(dh.cpu_arrays[n].copy() for n in "abc"), *(dh.gpu_arrays[n].get() for n in "abc"))
    return [*seen, *arrays]


def _step(draw, dh, made, walls, wait):
    """Functions of the step's number."""

    def kernel(name, varies):
        return lambda t: dh.run_kernel(made[name], rate=RATES[t % 37 * varies], step=STEPS[t])

    def on_host(_):
        dh.to_cpu("c")
        dh.run_kernel(made["host"])
        dh.to_gpu("c")

    names = ["spread", *draw.sample(["spread", "blend", "stir"], draw.randrange(3))]
    calls = [kernel(name, draw.randrange(2)) for name in names]
    for group in draw.choices(["a", "b", "ab", "bc", "abc"], k=draw.randint(1, 3)):
        calls.append(_at_any_step(dh.synchronization_function(list(group))))
    for pair in (draw.sample("abc", 2) for _ in range(draw.randrange(3))):
        calls.append(lambda _, pair=pair: dh.swap(*pair))
    if walls:
        calls.append(_at_any_step(_walls(dh)))
    if draw.random() < 0.25:
        calls.append(draw.choice([on_host, lambda _: dh.to_cpu("a")]))
    if draw.random() < 0.3:
        inner, times = draw.sample(calls, 2), draw.choice((3, 90))
        calls.append(lambda t: [call(t) for _ in range(times) for call in inner])
    draw.shuffle(calls)
    wait()
    return calls


def _at_any_step(function):
    return lambda _: function()


def _walls(dh):
    stencil = [(0,) * dh.dim, *((by, *(0,) * (dh.dim - 1)) for by in (-1, 1))]
    dtype = dh.fields["a"].dtype
    handling = BoundaryHandling(dh, "a", stencil, target=GPU, default_dtype=dtype)
    rest = (slice(None),) * (dh.dim - 1)
    handling.set_boundary(Neumann(), (0, *rest))
    handling.set_boundary(Dirichlet((0.25, 0.5)), (-1, *rest))
    handling.prepare()
    return handling


def _advance(draw, dh, calls, made, total):
    if draw.random() < 0.25:
        loop = TimeLoop(steps=1)
        loop.add_call(dh.synchronization_function(["a"]), {})
        loop.add_call(dh.run_kernel, {"kernel_function": made["spread"], "rate": RATES[3]})
        loop.add_call(dh.run_kernel, {"kernel_function": made["peak"], "total": total})
        loop.add_call(dh.swap, {"name1": "a", "name2": "b"})
        loop.run(draw.randint(5, 45))
    else:
        for t in range(draw.randint(5, 45)):
            for call in calls:
                call(t)
