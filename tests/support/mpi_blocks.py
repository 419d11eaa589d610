"""Serial scripts that take a block of `iterate` for the whole domain. Nothing here names a rank."""

import numpy as np
from support.mpi_scripts import noisy, state


def _heat_the_floor(array):
    array[:, 0] = 5.0


def block_as_domain():
    dh = noisy(names="uvw")
    for block in dh.iterate(ghost_layers=False):
        _heat_the_floor(block["u"])
    for block in dh.iterate():
        block["u"][...] /= block["v"].max()
    block = next(dh.iterate(ghost_layers=False))
    block["w"][...] = np.random.default_rng(1).random(block.shape)
    total = sum(block["w"].sum() for block in dh.iterate())
    return state(dh) | {"total": total}


def cell_by_cell():
    """Gives the shapes of the blocks."""
    dh, shapes = noisy(), []
    for block in dh.iterate(np.s_[:, 0:], ghost_layers=False):
        block["u"][:, :] = np.sin(block.midpoint_arrays[1] / max(dh.shape)) * block["v"][...]
        shapes.append(block.shape)
    return shapes
