"""A pulse in a layered 3D medium, recorded by a receiver near the surface.

Leapfrog in time over three rotating arrays, fourth order in space. A sponge along the walls absorbs
the wave, and a point source plays a Ricker wavelet.
"""

import argparse

import numpy as np
import pystencils as ps
import sympy as sp

SIZE, SPONGE = 40, 8
SOURCE, RECEIVER = (22, 22, 22), (20, 20, 10)


def ricker(step, period=25):
    phase = (np.pi * (step / period - 1)) ** 2
    return (1 - 2 * phase) * np.exp(-phase)


def laplacian(u):
    weights = {0: -5 / 2, 1: 4 / 3, -1: 4 / 3, 2: -1 / 12, -2: -1 / 12}
    return sum(w * u.neighbor(axis, d) for axis in range(3) for d, w in weights.items())


def simulate(target=ps.Target.CPU, steps=200):
    dh = ps.create_data_handling((SIZE,) * 3, default_ghost_layers=2, default_target=target)
    before, now, after, courant, damping = dh.add_arrays("before, now, after, courant, damping")

    for name in ("before", "now", "after"):
        dh.fill(name, 0.0, ghost_layers=True)
    for block in dh.iterate(ghost_layers=False):
        cells = block.midpoint_arrays
        depth = np.maximum(np.abs(np.array(cells) - SIZE / 2) - (SIZE / 2 - SPONGE), 0) / SPONGE
        block["damping"][...] = 0.3 * (depth**2).sum(axis=0)
        block["courant"][...] = np.where(cells[2] < 0.6 * SIZE, 0.3, 0.4)
    dh.all_to_gpu()

    d = damping.center
    update = 2 * now.center - (1 - d) * before.center + courant.center**2 * laplacian(now)
    leapfrog = ps.create_kernel(ps.Assignment(after.center, update / (1 + d)), target=target)
    leapfrog = leapfrog.compile()
    source = ps.create_kernel(
        ps.Assignment(after.center, after.center + sp.Symbol("amplitude")),
        iteration_slice=tuple(slice(i, i + 1) for i in SOURCE),
        target=target,
    ).compile()

    seismogram = []
    for step in range(steps):
        dh.run_kernel(leapfrog)
        dh.run_kernel(source, amplitude=ricker(step))
        dh.swap("before", "now")
        dh.swap("now", "after")
        if step % 20 == 19:
            if target.is_gpu():
                dh.to_cpu("now")
            seismogram.append(dh.gather_array("now")[RECEIVER])
    return np.array(seismogram)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true")
    result = simulate(ps.Target.CUDA if parser.parse_args().gpu else ps.Target.CPU)
    print("seismogram:", *(f"{value:.6e}" for value in result))
