"""Serial scripts that know nothing of ranks: they leave out exchanges, and use NumPy freely."""

import os
import random
from functools import cache

import numpy as np
import pystencils as ps
from pystencils import make_slice
from pystencils.boundaries import BoundaryHandling, Dirichlet
from pystencils.timeloop import TimeLoop

SHAPE = (9, 8)


def state(dh):
    return {name: dh.gather_array(name, ghost_layers=True) for name in dh.array_names}


def noisy(periodicity=False, names="uv", shape=SHAPE):
    dh = ps.create_data_handling(shape, periodicity)
    for name in names:
        field = dh.add_array(name)
        dh.cpu_arrays[name][...] = np.random.default_rng(ord(name)).random(field.shape)
    return dh


@cache
def kernels():
    """A stencil, a pointwise kernel on all cells, and one that writes to a neighbour."""
    u, v, w = ps.fields("u, v, w: [2D]", layout="fzyx")
    updates = [
        ps.Assignment(v.center, (u[1, 1] + u[-1, 0] + u[0, -1] + w[0, 1]) / 4),
        ps.Assignment(w.center, (w.center + u.center) / 2),
        ps.Assignment(u[1, -1], (v.center + w.center) / 2),
    ]
    return [ps.create_kernel(update).compile() for update in updates]


def insulate(dh, name):
    for block in dh.iterate():
        a = block[name]
        a[0], a[-1] = a[1], a[-2]
        a[:, 0], a[:, -1] = a[:, 1], a[:, -2]


def _slice(dice, lengths):
    def axis(length):
        start = dice.randrange(length)
        return dice.choice([start, slice(start, dice.randint(start + 1, length)), slice(None)])

    return tuple(map(axis, lengths))


def _recorded_call(dice, dh):
    first, second = dice.sample("uvw", 2)
    return dice.choice(
        [(dh.run_kernel, {"kernel_function": kernel}) for kernel in (*kernels(), kernels()[0])]
        + [(dh.swap, {"name1": first, "name2": second}), (dh.synchronization_function([first]), {})]
        + [(dh.fill, {"array_name": first, "val": dice.random(), "slice_obj": _slice(dice, SHAPE)})]
    )


def _host_access(dice, dh, kept):
    """Gives what the script has seen."""
    name, layers, value = dice.choice("uvw"), dice.random() < 0.5, dice.random()
    cells = _slice(dice, [length + 2 * layers for length in SHAPE])
    match dice.randrange(8):
        case 0:
            for block in dh.iterate(cells, ghost_layers=layers):
                block[name][...] += value * block.midpoint_arrays[1]
        case 1:
            blocks = dh.iterate(_slice(dice, SHAPE), ghost_layers=False)
            own = sum(block[name].sum() for block in blocks)
            return dh.reduce_float_sequence([float(own)], "sum", all_reduce=True)
        case 2:
            insulate(dh, name)
        case 3:
            for block in dh.iterate():  # a stencil in NumPy, which reads the neighbours' cells
                a = block[name]
                a[1:-1, 1:-1] = (a[2:, 2:] + a[1:-1, :-2] + a[:-2, 1:-1]) / 3
        case 4:
            a = dh.cpu_arrays[name]
            a[:, 0] = a[:, -2]
            a[a > 0.9] = a[3, 4]
            return a[cells].sum()
        case 5:
            kept[:] = [block[name] for block in dh.iterate(ghost_layers=False)]
        case 6:
            for view in kept:
                view *= value
        case 7:
            extrema = [each(name, cells, layers) for each in (dh.min, dh.max)]
            return [*extrema, dh.gather_array(name, cells, layers, all_gather=True).sum()]
    return 0.0


def random_programs():
    """GRAPHDH_MPI_PROGRAMS asks for more of them."""
    found = {}
    for seed in range(int(os.environ.get("GRAPHDH_MPI_PROGRAMS", "10"))):
        dice, kept = random.Random(seed), []
        dh = noisy([dice.random() < 0.5 for _ in SHAPE], "uvw")
        for step in range(14):
            kind = dice.random()
            if kind < 0.4:
                found[f"{seed} seen {step}"] = _host_access(dice, dh, kept)
            elif kind < 0.55:
                calls = [_recorded_call(dice, dh) for _ in range(dice.randint(2, 4))]
                for function, keywords in calls * dice.choice([2, 5, 50]):
                    function(**keywords)
            elif kind < 0.85:
                function, keywords = _recorded_call(dice, dh)
                function(**keywords)
            else:
                loop = TimeLoop(steps=1)
                for _ in range(dice.randint(2, 4)):
                    loop.add_call(*_recorded_call(dice, dh))
                loop.run(dice.choice([1, 2, 7, 12]))
        found |= {f"{seed} {name}": array for name, array in state(dh).items()}
    return found


def walls_and_no_exchange():
    """`w` is constant, and is read in the neighbours' cells too."""
    dh = noisy(names="uvw")
    for _ in range(5):
        dh.run_kernel(kernels()[0])
        dh.swap("u", "v")
    loop = TimeLoop(steps=1)
    loop.add_call(dh.run_kernel, {"kernel_function": kernels()[0]})
    loop.add_call(dh.swap, {"name1": "u", "name2": "v"})
    loop.run(20)
    return state(dh)


def forgotten_periodic_exchange():
    dh = noisy(True, "uvw")
    for _ in range(5):
        dh.run_kernel(kernels()[0])
        dh.swap("u", "v")
    return state(dh)


def one_cell():
    dh = noisy()
    u = dh.cpu_arrays["u"]
    old = u[3, 4]
    u[3, 4] = 7.0
    u[3, 4] = old
    probe = u[8, 8]
    probe *= 100
    return state(dh) | {"probe": probe, "mean": np.mean(u[1:-1, ::-2]), "row": u[2].copy()}


def masks():
    dh = noisy(names="u")
    walls = BoundaryHandling(dh, "u", [(1, 0), (-1, 0), (0, 1), (0, -1)])
    pores, wall = np.random.default_rng(0), Dirichlet(0.0)
    walls.set_boundary(wall, mask_callback=lambda x, y: pores.random(x.shape) < 0.2)
    walls.set_boundary(wall, make_slice[2:, :2], lambda x, y: x > x.mean(), ghost_layers=False)
    walls()
    return state(dh) | {"next": pores.random()}


def seeded_noise_in_blocks():
    dh, noise = noisy(), np.random.default_rng(1)

    def perturb(block):
        block["u"][...] += noise.normal(size=block.shape)

    for block in dh.iterate(ghost_layers=False):
        perturb(block)
    np.random.seed(2)
    for block in dh.iterate(make_slice[2:, 1:]):
        block["v"][...] = np.random.rand(*block.shape)
    return state(dh)


# What only makes sense on ranks


def unseeded_noise():
    dh = noisy()
    for block in dh.iterate(ghost_layers=False):
        block["u"][...] = np.random.default_rng().random(block.shape)
    draws = [np.random.default_rng().random(), np.random.rand(), random.random()]
    return draws, dh.gather_array("u")


def failed_files():
    dh, errors = noisy(), []
    writer = dh.create_vtk_writer("nowhere/out", ["u"])
    for attempt in (dh.save_all, dh.load_all, lambda _: writer(0)):
        try:
            attempt("nowhere/state")
        except OSError as error:
            errors.append(type(error).__name__)
    return errors, dh.max("u")


def root_alone_reads_its_block():
    """The others wait for it in a barrier of the script's own, and later in a kernel."""
    from mpi4py import MPI

    dh, seen = noisy(names="uvw"), []
    for waits_in_barrier in (True, False):
        dh.run_kernel(kernels()[0])
        if dh.is_root:
            seen += [block["v"].copy() for block in dh.iterate()]
        if waits_in_barrier:
            MPI.COMM_WORLD.Barrier()
        dh.swap("u", "v")
    dh.run_kernel(kernels()[0])
    return seen


def as_a_serial_script_sees_it():
    dh = noisy()
    print("only the root prints")
    total = sum(block["u"].sum() for block in dh.iterate())
    reduced = dh.reduce_float_sequence([total], "sum")
    return {"mean": dh.gather_array("u").mean(), "total": total, "reduced": reduced}
