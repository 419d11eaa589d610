"""Plain Python loops on blocks that are large enough to have an interior."""

import os
import random
import time
from functools import cache
from unittest import mock

import pystencils as ps
import sympy as sp
from pystencils import make_slice
from pystencils.boundaries import BoundaryHandling, Dirichlet, Neumann
from support.mpi_scripts import kernels, noisy, state
from support.mpi_waits import waiting

SHAPE = (50, 40)
"""Four ranks cut both of its axes."""
NEIGHBOURS = [(1, 0), (-1, 0), (0, 1), (0, -1)]


@cache
def forced_kernel():
    u, v = ps.fields("u, v: [2D]", layout="fzyx")
    update = ps.Assignment(v.center, (u[0, 1] + u[1, -1] + u[-1, 0]) / 3 + sp.Symbol("force"))
    return ps.create_kernel(update).compile()


def _call(dice, dh, walls):
    first, second = dice.sample("uvw", 2)
    exchange, level, kernel = dh.synchronization_function([first]), dice.random(), kernels()[0]
    return dice.choice(
        [
            lambda step: dh.run_kernel(kernel),
            lambda step: dh.run_kernel(kernels()[1]),
            lambda step: dh.run_kernel(forced_kernel(), force=0.01 * step),
            lambda step: dh.swap("u", "v"),
            lambda step: dh.swap(first, second),
            lambda step: exchange(),
            lambda step: walls(),
            lambda step: dh.fill(first, level + step, slice_obj=make_slice[3:30, 9:15]),
        ]
    )


def _random_loops(seeds, strategy):
    found = {}
    with mock.patch.dict(os.environ, {"GRAPHDH_STRATEGY": strategy} | dict(os.environ)):
        for seed in seeds:
            dice = random.Random(seed)
            dh = noisy([dice.random() < 0.5 for _ in SHAPE], "uvw", SHAPE)
            walls = BoundaryHandling(dh, "u", NEIGHBOURS)
            walls.set_boundary(Neumann(), make_slice[0, :])
            walls.set_boundary(Dirichlet(0.5), make_slice[20:28, 8:22])
            step = [_call(dice, dh, walls) for _ in range(dice.randint(1, 4))]
            step += [
                lambda _, dh=dh: dh.run_kernel(kernels()[0]),
                lambda _, dh=dh: dh.swap("u", "v"),
            ]
            dice.shuffle(step)
            for number in range(dice.randint(8, 30)):
                for call in step:
                    call(number)
            found |= {f"{seed} {name}": array for name, array in state(dh).items()}
    return found


def _seeds(start):
    """GRAPHDH_MPI_PROGRAMS asks for more of them."""
    return range(start, 2 * int(os.environ.get("GRAPHDH_MPI_PROGRAMS", "4")), 2)


def tiled_loops():
    return _random_loops(_seeds(0), "depth=5,rows=2,tile=16")


def tiled_loops_on_threads():
    return _random_loops(_seeds(1), "threads=2,depth=3,rows=1")


def _smooth(dh, steps, after_step=lambda step: None):
    for step in range(steps):
        dh.run_kernel(kernels()[0])
        dh.swap("u", "v")
        after_step(step)


def _pause(seconds):
    if seconds:
        with waiting():
            time.sleep(seconds)


def ranks_pause_within_steps():
    """Each rank stands still after another call, for long enough that its thread cuts the loop."""
    dh = noisy((True, False), "uvw", SHAPE)
    exchange = dh.synchronization_function(["u"])
    step = [exchange, lambda: dh.run_kernel(kernels()[0]), lambda: dh.swap("u", "v")]
    for number, call in enumerate(100 * step):
        call()
        _pause(0.2 if number == 60 + 61 * dh.world_rank else 0)
    return state(dh)


def root_alone_looks_at_its_block():
    """The others have made all their calls by then, and wait in a barrier of the script's own."""
    from mpi4py import MPI

    dh, seen = noisy(names="uvw", shape=SHAPE), {}

    def look(step):
        if dh.is_root and step % 20 == 13:
            seen[step] = sum(b["u"].sum() for b in dh.iterate(make_slice[:4, :4], False, False))
        elif dh.world_rank == 1 and step == 40:
            time.perf_counter()

    _smooth(dh, 60, look)
    if dh.is_root:
        look(73)
    with waiting():
        MPI.COMM_WORLD.Barrier()
    return {str(step): value for step, value in seen.items()} | state(dh)


def wall_values_written_beside_the_thread():
    """The root's thread waits for the late ranks, as its script changes the values of a wall."""
    dh = noisy(names="uvw", shape=SHAPE)
    walls = BoundaryHandling(dh, "u", NEIGHBOURS)
    walls.set_boundary(Dirichlet(lambda data: data.__setitem__("value", 1)), make_slice[0, :])
    walls.prepare()
    lists = dh.custom_data_cpu[walls._index_array_name].boundary_object_to_index_list.values()
    for pause in (0, 0.2):
        walls()
        dh.max("u")  # No rank has calls left.
        _pause(0 if dh.is_root else 2 * pause)
        _smooth(dh, 10, lambda _: walls())
        _pause(pause if dh.is_root else 0)
        for entries in lists:
            entries["value"] += 1
    return state(dh)


def timed_by_mpi():
    """Gives the messages that were sent before MPI's clock answered, and those sent in all."""
    from mpi4py import MPI

    from graphdh.mpi.world import TRAFFIC

    dh, start = noisy(names="uvw", shape=SHAPE), TRAFFIC["messages"]
    _smooth(dh, 10)
    MPI.Wtime()
    timed = TRAFFIC["messages"] - start
    dh.max("u")
    return timed, TRAFFIC["messages"] - start


def writes_to_neighbours():
    dh = noisy(names="uvw", shape=SHAPE)
    _smooth(dh, 10, lambda _: dh.run_kernel(kernels()[2]))
    return state(dh)


def fills_of_each_ranks_own():
    """In turn, the ranks differ in whether they fill, in the value, and in the cells."""
    dh, found = noisy(names="uvw", shape=SHAPE), {}
    rank = dh.world_rank
    for kind, (value, row) in enumerate([(None if rank else 1.0, 3), (rank, 3), (2.0, rank)]):

        def fill(step, value=value, row=row):
            if value is not None:
                dh.fill("u", value, slice_obj=make_slice[row, :])

        _smooth(dh, 12, fill)
        _smooth(dh, 1)
        found[str(kind)] = dh.gather_array("u")
    return found


def corrupted_replay():
    """The last rank's native code is made to leave a wrong cell, which `verify` must find."""
    from graphdh.runtime.backends.cpu.rank_engine import RankEngine

    dh, stock = noisy(names="uvw", shape=SHAPE), RankEngine._run

    def run(engine, run, addresses):
        stock(engine, run, addresses)
        for array in run.resources.arrays.values():
            array[5, 5] += dh.world_rank == 2

    with mock.patch.object(RankEngine, "_run", run):
        _smooth(dh, 10)
        return state(dh)


def kept_block():
    dh = noisy(names="uvw", shape=SHAPE)
    (block,) = dh.iterate(ghost_layers=False)
    w, kernel = block["w"], kernels()[0]
    for step in range(60):
        dh.run_kernel(kernel)
        dh.swap("u", "v")
        if step % 25 == 24:
            w *= 0.5
    return state(dh)
