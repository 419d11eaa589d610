"""Serial scripts, each of which gives on MPI ranks what stock pystencils gives, or is refused."""

import os
import signal
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pystencils as ps
import sympy as sp
from pystencils import make_slice, x_, y_
from pystencils.boundaries import BoundaryHandling, Dirichlet, Neumann
from pystencils.jit import CpuJit
from pystencils.jit.cpu import GccInfo
from pystencils.sympyextensions.integer_functions import int_rem
from pystencils.timeloop import TimeLoop
from support.kernels import compensated_sum
from support.mpi import error_messages
from support.mpi_blocks import block_as_domain, cell_by_cell  # noqa: F401


def _handling(shape=(9, 8), periodicity=True, names="uv", **options):
    dh = ps.create_data_handling(shape, periodicity, **options)
    random = np.random.default_rng(0)
    for name in names:
        field = dh.add_array(name)
        dh.cpu_arrays[name][...] = random.random(field.shape)
    return dh, *dh.fields.values()


def _compiled(assignments, **options):
    return ps.create_kernel(assignments, **options).compile()


def _real(integer):
    return ps.tcast(integer, "float64")


def _state(dh):
    return {name: dh.gather_array(name, ghost_layers=True) for name in dh.array_names}


def _smoothing(u, v, **options):
    around = u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1] + u[1, 1] + u[-1, -1]
    return _compiled(ps.Assignment(v.center, (u.center + around) / 7 + 0.01), **options)


def _loop(*calls):
    loop = TimeLoop(steps=1)
    for call in calls:
        loop.add_call(*(call if isinstance(call, tuple) else (call, {})))
    return loop


def _stepping(dh, kernel, *first):
    run = (dh.run_kernel, {"kernel_function": kernel})
    return _loop(*first, run, (dh.swap, {"name1": "u", "name2": "v"}))


# Data, without kernels


def exchanges():
    """Random shapes, periodicities, ghost layers, layouts and types."""
    random, found = np.random.default_rng(1), {}
    for trial in range(12):
        dim, layers = 2 + trial % 2, 1 + trial % 3 // 2
        shape = tuple(random.integers(4 * layers, 4 * layers + 4, dim).tolist())
        wraps = tuple((random.random(dim) < 0.6).tolist())
        dh = ps.create_data_handling(shape, wraps, default_ghost_layers=layers)
        values, dtype = [(1, "f8"), (3, "f4"), ((2, 2), "i2")][trial % 3]
        layout = "f" if trial % 4 < 2 else "c"
        field = dh.add_array("a", values, np.dtype(dtype), layout=layout)
        dh.add_array_like("seen", "a")
        dh.fill("a", -1, ghost_layers=True)
        whole = 1000 * random.random(field.shape)
        for block in dh.iterate(ghost_layers=False):
            block["a"][...] = whole[block.global_slice]
        dh.synchronization_function(["a"])()
        # Each cell takes in the ghost cells that its own rank has around it.
        for block in dh.iterate():
            mine, inner = block["a"], tuple(slice(layers, -layers) for _ in shape)
            block["seen"][...] = 0
            for step in np.ndindex((3,) * dim):
                shift = [(each - 1) * layers for each in step]
                block["seen"][inner] += np.roll(mine, shift, range(dim))[inner]
        found[f"a{trial}"] = dh.gather_array("a", ghost_layers=True)
        found[f"seen{trial}"] = dh.gather_array("seen")
    return found


def slices():
    dh, _ = _handling((7, 9), (True, False), "u")
    dh.add_array("w", values_per_cell=3, ghost_layers=2)
    dh.fill("w", 1.0, ghost_layers=True)
    dh.fill("w", 2.0, 1, make_slice[2:, 0.5])
    dh.fill("u", 3.0, slice_obj=make_slice[0, 1:-1:3], ghost_layers=True)
    for block in dh.iterate(make_slice[1:-2, -4:], ghost_layers=False):
        x, y = block.midpoint_arrays
        block["w"][..., 2] = 10 * x + y
    dh.cpu_arrays["u"][2:5, ::-2] += np.arange(6.0)
    dh.cpu_arrays["u"][-2, 3] = 7
    dh.cpu_arrays["u"][4][1:] *= 2
    np.copyto(dh.cpu_arrays["w"][:, 1, 0], np.arange(11.0))
    dh.cpu_arrays["w"][1:-1, 5:7, 1] = dh.cpu_arrays["w"][1:-1, 5:7, 2]
    return _state(dh) | {
        "row": dh.gather_array("w", make_slice[:, -1, 2]),
        "strided": dh.gather_array("u", make_slice[1::2, 0.25:0.9]),
        "one layer": dh.gather_array("w", ghost_layers=1),
        "extrema": [dh.min("u"), dh.max("u", make_slice[:, 0]), dh.max("w", ghost_layers=True)],
    }


def conventions():
    """What differs from rank to rank, as in pystencils' parallel handling."""
    from mpi4py import MPI

    import graphdh

    MPI.Finalize()  # as some scripts do at their end, after which the ranks still have to meet
    dh = graphdh.create_data_handling((6, 8), parallel=True)
    dh.add_array("u")
    dh.fill("u", dh.world_rank)
    dh.add_custom_data("notes", list)
    (block,) = dh.iterate(ghost_layers=False)
    block["notes"].append(dh.world_rank)
    return {
        "shape": dh.shape,
        "block": (block.offset, block["u"].shape),
        "root": dh.is_root,
        "notes": dh.custom_data_cpu["notes"],
        "gathered": dh.gather_array("u"),
        "all": dh.gather_array("u", None, True),
        "sum": dh.reduce_float_sequence([1.5, dh.world_rank], "sum"),
        "max": dh.reduce_int_sequence([dh.world_rank], "max", all_reduce=True),
        "own max": dh.max("u", reduce=False),
        "lowest row": len(list(dh.iterate(make_slice[:, 0]))),
        "stock's parallel": type(ps.create_data_handling((6, 8), parallel=True)) is type(dh),
    }


def checkpointed():
    dh, _ = _handling((7, 9), names="u")
    w = dh.add_array("w", values_per_cell=2, dtype=np.int32)
    dh.cpu_arrays["w"][...] = np.arange(np.prod(w.shape)).reshape(w.shape)
    return dh


def saved():
    """The files' bytes, on the root."""
    dh = checkpointed()
    dh.save_all("state")
    dh.create_vtk_writer("out", ["u", "w"])(3)
    return {path.name: path.read_bytes() for path in Path().iterdir() if dh.is_root}


def restarted():
    """From a serial run's file, which is in Fortran order, and from this job's own."""
    dh, found = checkpointed(), {}
    dh.save_all("own.npz", compressed=False)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/serial", u=np.arange(99.0).reshape(11, 9).T, w=np.zeros(3))
        for source, path in (("serial", f"{folder}/serial"), ("own", "own")):
            dh.fill("w", 0, ghost_layers=True)
            dh.load_all(path)
            found |= {f"{source} {name}": np.copy(each) for name, each in _state(dh).items()}
    return found


# Kernels and loops


def time_loop(runs=(1, 40, 7)):
    dh, u, v = _handling()
    loop = _stepping(dh, _smoothing(u, v), dh.synchronization_function(["u"]))
    for steps in runs:
        loop.run(steps)
    return _state(dh)


def two_arrays():
    dh, u, v, k = _handling((8, 7, 9), (True, False, True), "uvk")
    flux = sum(k[s] * u[s] for s in ((1, 0, 0), (0, -1, 0), (0, 0, 1), (0, 1, -1)))
    kernel = _compiled(ps.Assignment(v.center, sp.Symbol("rate") * flux))
    run = dh.run_kernel, {"kernel_function": kernel, "rate": 0.4}
    swap = dh.swap, {"name1": "u", "name2": "v"}
    _loop(dh.synchronization_function(["u", "k"]), run, swap).run(21)
    return _state(dh)


def streaming(steps=12):
    """The D3Q19 pull pattern, on a domain that no count of ranks splits evenly."""
    dh = ps.create_data_handling((13, 13, 13), periodicity=True)
    u, v = (dh.add_array(name, values_per_cell=19) for name in "uv")
    for name in "uv":
        dh.fill(name, 1.0, ghost_layers=True)
    directions = [d for d in product((-1, 0, 1), repeat=3) if not all(d)]
    kernel = _compiled([ps.Assignment(v(i), u[d](i)) for i, d in enumerate(directions)])
    _stepping(dh, kernel, dh.synchronization_function(["u"])).run(steps)


def coordinates():
    """With a slice, a random number and an array of the script's."""
    dh, u, v = _handling()
    philox = ps.sympyextensions.random.Philox("philox", "float64", seed=5)
    noise, draw = philox.get_random_vector(3)
    table = np.arange(110.0).reshape(u.shape).copy("F")
    t = ps.Field.create_from_numpy_array("t", table)
    update = [draw, ps.Assignment(v.center, u[0, 1] + _real(100 * x_ + y_) + noise[0] + t[1, 0])]
    dh.run_kernel(_compiled(update, iteration_slice=make_slice[1:-3:2, 2:-1:3]), t=table)
    return _state(dh)


def reductions():
    dh, u = _handling(names="u")
    total, most = (ps.TypedSymbol(name, "float64") for name in ("total", "most"))
    update = [ps.AddReductionAssignment(total, u.center), ps.MaxReductionAssignment(most, u.center)]
    results = {"total": np.array([10.0]), "most": np.array([0.0])}
    dh.run_kernel(_compiled(update, ghost_layers=0), **results)
    return results


def own_compiler_flags():
    dh, total, lost = _handling(names=["total", "lost"])
    dh.fill("total", 1.0, ghost_layers=True)
    dh.fill("lost", 0.0, ghost_layers=True)
    kernel = CpuJit(GccInfo(optlevel="2")).compile(ps.create_kernel(compensated_sum(total, lost)))
    _loop((dh.run_kernel, {"kernel_function": kernel, "tiny": 1e-17})).run(100)
    return {"gained": np.float64(dh.min("total") > 1)}


def generic_fields():
    dh, *_ = _handling()
    u, v = ps.fields("u, v: [2D]", layout="fzyx")
    kernel = _compiled(ps.Assignment(v.center, u[1, 1] + _real(u.shape[0] * y_)))
    dh.synchronization_function(["u"])()
    kernel(**dh.cpu_arrays)
    dh.synchronization_function(["v"])()
    kernel(u=dh.cpu_arrays["v"], v=dh.cpu_arrays["u"])
    return _state(dh)


def symbolic_slice():
    dh, u, v = _handling()
    first = ps.TypedSymbol("first", "int64")
    update = ps.Assignment(v.center, u.center + _real(x_))
    kernel = _compiled(update, iteration_slice=make_slice[first:-1:2, first:])
    for value in (1, 6):
        dh.run_kernel(kernel, first=value)
    return _state(dh)


def red_black():
    dh, u = _handling((8, 8), names="u")
    exchange = dh.synchronization_function(["u"])
    update = ps.Assignment(u.center, (u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1] + u.center) / 5)
    for colour in (0, 1):
        start = 1 + int_rem(y_ + colour, 2)
        cells = make_slice[start:-1:2, 1:-1]
        exchange()
        dh.run_kernel(_compiled(update, iteration_slice=cells, skip_independence_check=True))
    return _state(dh)


def wall_kernels():
    """Sweeps over ghost layers of the serial array, which most ranks do not hold."""
    dh, u, v = _handling(periodicity=False)
    floor = _compiled(ps.Assignment(u.center, u[0, 1]), iteration_slice=make_slice[:, 0])
    side = _compiled(ps.Assignment(u.center, u[-1, 0]), iteration_slice=make_slice[-1, :])
    walls = [(dh.run_kernel, {"kernel_function": each}) for each in (floor, side)]
    _stepping(dh, _smoothing(u, v), *walls, dh.synchronization_function(["u"])).run(9)
    return _state(dh)


def two_layers():
    """The first kernel also computes one ghost layer, so that one exchange serves both."""
    dh, u, v, w = _handling((10, 9), names="uvw", default_ghost_layers=2)
    first, second = _smoothing(u, w), _smoothing(w, v, ghost_layers=2)
    exchange = dh.synchronization_function(["u"])
    _stepping(dh, second, exchange, (dh.run_kernel, {"kernel_function": first})).run(9)
    return _state(dh)


def _with_walls(boundaries_first):
    dh, u, v = _handling((14, 12), (not boundaries_first, False))
    stencil = [(a, b) for a in (-1, 0, 1) for b in (-1, 0, 1) if a or b]
    walls = BoundaryHandling(dh, "u", stencil)
    walls.set_boundary(
        Dirichlet(lambda data: data.__setitem__("value", _x(data))), make_slice[:, 0]
    )
    walls.set_boundary(Neumann(), make_slice[:, -1])
    disc = lambda x, y: (x - 6) ** 2 + (y - 5) ** 2 < 7  # noqa: E731
    walls.set_boundary(Neumann(), mask_callback=disc, ghost_layers=False)
    calls = [dh.synchronization_function(["u"]), walls]
    _stepping(dh, _smoothing(u, v), *calls[:: -1 if boundaries_first else 1]).run(9)
    return _state(dh)


def _x(data):
    return data.non_boundary_cell_positions(0)


def exchange_then_boundaries():
    return _with_walls(False)


def boundaries_then_exchange():
    return _with_walls(True)


class _Slope(Dirichlet):
    def __call__(self, field, direction_symbol, index_field, **_):
        return [ps.Assignment(field.center, _real(index_field("x") + 100 * y_))]


def own_flags():
    """Flags set in inner cells only, and a boundary that knows its place."""
    dh, _ = _handling((14, 12), False, "u")
    walls = BoundaryHandling(dh, "u", [(1, 0), (-1, 0), (0, 1), (0, -1)])
    flag = walls.flag_interface.reserve_next_flag()
    for block in dh.iterate(ghost_layers=False):
        x, y = block.midpoint_arrays
        block[walls.flag_array_name][(abs(x - 7) < 3) & (abs(y - 6) < 3)] = flag
    walls.set_boundary_where_flag_is_set(_Slope(0), flag)
    walls()
    return _state(dh)


def scenario():
    """lbmpy's channel with a parabolic inflow, an outflow that keeps state, and an obstacle."""
    from lbmpy.boundaries import ExtrapolationOutflow, NoSlip
    from lbmpy.scenarios import create_channel

    flow = create_channel((20, 12), u_max=0.02, relaxation_rate=1.5)
    walls, body = flow.boundary_handling, NoSlip("body")
    walls.set_boundary(ExtrapolationOutflow((1, 0), flow.method), make_slice[-1, 1:-1])
    walls.set_boundary(body, mask_callback=lambda x, y: (x - 9) ** 2 + (y - 5) ** 2 < 5)
    flow.run(31)
    found = {"force": walls.force_on_boundary(body)}
    for name in (flow.velocity_data_name, flow.pdf_array_name):  # inside the obstacle too
        found[name] = flow.data_handling.gather_array(name)
    return found if flow.data_handling.is_root else None


def gpu_loop():
    """An update in place goes wrong if its interior or its rim runs twice. The serial run is on
    the host, and on ranks `weight` is the script's own array on the current device."""
    cupy = sys.modules.get("cupy")
    target = ps.Target.CUDA if cupy else ps.Target.CPU
    dh, u, v = _handling(default_target=target)
    weight = ps.Field.create_from_numpy_array("weight", np.ones(u.shape, order="F"))
    update = (v.center + weight.center * u[1, 1] + u[-1, 0] + u[0, -1] + _real(x_ * y_)) / 4
    kernel = _compiled(ps.Assignment(v.center, update), target=target)
    table = (cupy or np).asarray(np.linspace(0, 1, 110).reshape(u.shape).copy("F"))
    dh.all_to_gpu()
    run = dh.run_kernel, {"kernel_function": kernel, "weight": table}
    _loop(dh.synchronization_function(["u"]), run, (dh.swap, {"name1": "u", "name2": "v"})).run(9)
    dh.all_to_cpu()
    return _state(dh)


def gpu_cards():
    def card(**named):
        dh = ps.create_data_handling((6, 6), default_target=ps.Target.CUDA, **named)
        dh.add_array("u")
        return next(dh.iterate(gpu=True))["u"].device.id

    return card(device_number=1), card()


def _with_callback(callback):
    dh, _ = _handling((14, 12), False, "u")
    walls = BoundaryHandling(dh, "u", [(a, b) for a in (-1, 0, 1) for b in (-1, 0, 1) if a or b])
    walls.set_boundary(Dirichlet(callback), make_slice[0, :-4])
    walls()
    return dh, walls


def boundary_callback():
    """It uses the extremes, the order and the indices of the links, and reads the field."""
    noise = np.random.default_rng(2)

    def profile(data, gain=1.0):
        y, links = data.link_positions(1), data.index_array
        beside = [data.pdf_array[link["x"] + 1, link["y"]] for link in links]
        data["value"] = gain * y / y.max() + noise.random(len(y)) + beside + data.pdf_array[9, 9]

    dh, walls = _with_callback(profile)
    first = dh.gather_array("u", ghost_layers=True)
    first = None if first is None else first.copy()
    walls.trigger_reinitialization_of_boundary_data(gain=3.0)
    walls()
    return _state(dh) | {"first": first, "next": noise.random()}


def callbacks_that_keep_or_move_links():
    import graphdh

    kept, messages = [], []
    for attempt in (
        lambda: _with_callback(lambda data: kept.append(data["value"])),
        lambda: _with_callback(kept.append) and kept[-1].__setitem__("value", 1.0),
        lambda: _with_callback(lambda data: data.index_array["y"].fill(1)),
    ):
        try:
            attempt()
        except graphdh.GraphdhError as error:
            messages.append(str(error))
    return messages


def _flow(pattern="pull", boundaries_first=False, slip=False, lbm_exchange=False):
    import lbmpy
    from lbmpy.advanced_streaming import LBMPeriodicityHandling, get_timesteps
    from lbmpy.boundaries import FreeSlip, LatticeBoltzmannBoundaryHandling, NoSlip
    from lbmpy.macroscopic_value_kernels import macroscopic_values_getter

    stencil = lbmpy.LBStencil(lbmpy.Stencil.D2Q9)
    dh = ps.create_data_handling((14, 12), periodicity=(True, False))
    u, v = (dh.add_array(name, values_per_cell=9) for name in "uv")
    speed = dh.add_array("speed", values_per_cell=2)
    for name in "uv":
        dh.cpu_arrays[name][...] = 0.01 * np.random.default_rng(0).random(u.shape)
    walls, periodicity, calls = None, LBMPeriodicityHandling(stencil, dh, "u", pattern), []
    steps = get_timesteps(pattern)
    for before in steps:
        config = lbmpy.LBMConfig(
            stencil, relaxation_rate=1.5, streaming_pattern=pattern, timestep=before.next()
        )
        fields = lbmpy.LBMOptimisation(symbolic_field=u, symbolic_temporary_field=v)
        kernel = lbmpy.create_lb_function(lbm_config=config, lbm_optimisation=fields)
        walls = walls or LatticeBoltzmannBoundaryHandling(kernel.method, dh, "u", pattern)
        exchange = (periodicity, {"prev_timestep": before})
        pair = [exchange if lbm_exchange else dh.synchronization_function(["u"])]
        pair.append((walls, {"prev_timestep": before}))
        calls += [
            *pair[:: -1 if boundaries_first else 1],
            (dh.run_kernel, {"kernel_function": kernel}),
        ]
    walls.set_boundary(NoSlip(), make_slice[:, 0])
    walls.set_boundary(FreeSlip(stencil, (0, -1)) if slip else NoSlip(), make_slice[:, -1])
    disc = lambda x, y: (x - 7) ** 2 + (y - 5) ** 2 < 7  # noqa: E731
    walls.set_boundary(NoSlip(), mask_callback=disc)
    _loop(*calls, *[(dh.swap, {"name1": "u", "name2": "v"})] * (len(steps) == 1)).run(9)
    getter = macroscopic_values_getter(
        kernel.method,
        None,
        speed.center_vector,
        u,
        streaming_pattern=pattern,
        previous_timestep=steps[0],
    )
    dh.run_kernel(_compiled(getter, ghost_layers=1))
    return {"speed": dh.gather_array("speed"), "u": dh.gather_array("u", ghost_layers=True)}


def walls_before_the_exchange():
    return _flow(boundaries_first=True)


def free_slip():
    return _flow(slip=True)


def lbm_pull():
    return _flow(lbm_exchange=True)


def lbm_push():
    return _flow("push", lbm_exchange=True)


def lbm_aa():
    return _flow("aa", lbm_exchange=True)


def lbm_esotwist():
    return _flow("esotwist", lbm_exchange=True)


# What only makes sense on ranks


def interrupted():
    """Ctrl-C reaches the last rank only. Gives the steps run, and the state after them."""
    dh, u, v = _handling()
    loop = _stepping(dh, _smoothing(u, v), dh.synchronization_function(["u"]))
    loop.run(2)
    if dh.world_rank == dh.reduce_int_sequence([dh.world_rank], "max", all_reduce=True)[0]:
        signal.signal(signal.SIGPROF, lambda *_: os.kill(os.getpid(), signal.SIGINT))
        signal.setitimer(signal.ITIMER_PROF, 0.05)
    loop.run(10**12)
    return loop.time_steps_run, _state(dh)


def timed():
    dh, u, v = _handling()
    loop = _stepping(dh, _smoothing(u, v), dh.synchronization_function(["u"]))
    return loop.run_time_span(0.05), loop.benchmark_run(4)


def refusals():
    """Each message, by what was tried."""
    import copy

    dh, u, v = _handling()
    own = ps.Field.create_from_numpy_array("own", np.zeros(u.shape, order="F"))
    entries = np.array([(1, 1)], np.dtype([("x", "i8"), ("y", "i8")], align=True))
    cells = ps.Field.create_from_numpy_array("cells", entries, field_type=ps.FieldType.INDEXED)

    def run(target, value, given=(), **options):
        dh.run_kernel(_compiled(ps.Assignment(target, value), **options), **dict(given))

    attempts = {
        "wide stencil": lambda: run(v.center, u[2, 2]),
        "in place": lambda: run(u.center, u[-1, -1], skip_independence_check=True),
        "one array twice": lambda: run(v.center, u[-1, -1], {"v": dh.cpu_arrays["u"]}),
        "absolute": lambda: run(v.center, u[-x_, -y_], ghost_layers=1),
        "own result": lambda: run(own.center, u.center, {"own": np.zeros(u.shape, order="F")}),
        "own list": lambda: run(v.center, u.center, {"cells": entries}, index_field=cells),
        "view": lambda: run(v.center, u.center, {"u": dh.cpu_arrays["u"][1:]}),
        "replace": lambda: dh.cpu_arrays.update(u=np.zeros(u.shape)),
        "functor": lambda: dh.synchronization_function(["u"], functor=lambda *_, **__: print)(),
        "copy": lambda: copy.deepcopy(dh),
        "thick ghosts": lambda: dh.add_array("thick", ghost_layers=6),
        "tiny domain": lambda: ps.create_data_handling((1, 1)),
    }
    return error_messages(attempts)


def _halving():
    x = ps.fields("x: float64[1D]")
    return _compiled(ps.Assignment(x.center, x.center / 2 + 1))


def bare_helpers():
    """A kernel on the script's own array, before the handling and beside it."""
    halve, weights = _halving(), np.arange(4.0)
    for _ in range(150):
        halve(x=np.ones(4))
    halve(x=weights)
    dh, u, _ = _handling()
    scale = _compiled(ps.Assignment(u.center, sp.Symbol("weight") * u.center))
    for _ in range(150):
        halve(x=weights)
        dh.run_kernel(scale, weight=weights[1] / 2)
    loop = TimeLoop(steps=1)
    loop.add_call(halve, {"x": weights})
    loop.add_call(scale, dh.get_kernel_kwargs(scale, weight=0.9))
    loop.run(3)
    return {"u": dh.gather_array("u"), "weights": weights}


def bare_once():
    _halving()(x=np.ones(4))


def bare_loop():
    halve, x = _halving(), np.ones(4)
    for _ in range(200):
        halve(x=x)
