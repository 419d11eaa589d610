from dataclasses import replace

import numpy as np
import pystencils as ps
import pytest
import sympy as sp
from support.devices import hooked
from support.flow import FlowWorld, built, needs_flow, patch_of, stores, storing
from support.loops import World, compiled

from graphdh.adapters.kernels.launch import Passed, periodic_copies
from graphdh.ir.buffer import Copy
from graphdh.ir.ops import Exchange
from graphdh.ir.region import Region

pytestmark = needs_flow

CELLS = (6, 4)


def assert_is_exchange(world, kernel, **scalars):
    """It is recognised, and its copies change every cell as the compiled kernel does."""
    exchanges = world.ops(kernel, **scalars)
    assert all(isinstance(op, Exchange) for op in exchanges)
    copied, called = world.stock(*exchanges), world.stock(world.call(kernel, **scalars))
    for buffer in called:
        np.testing.assert_array_equal(copied[buffer], called[buffer])
    assert any((called[buffer] != array).any() for buffer, array in world.arrays.items())


def fields(names="u", values=(), layers=1):
    patch = patch_of(*CELLS)
    made = (ps.grids.TensorField(name, patch.cells, values, ghost_layers=layers) for name in names)
    return patch.cells, *made


def test_a_slice_that_copies_both_ends_of_an_axis_is_two_copies():
    cells, u = fields()
    kernel = stores((u[-1, 0](), u[5, 0]()), (u[6, 0](), u()), ispace=cells[0:1, :])
    row = {x: Region.box(range(1), range(x, x + 1), range(1, 5)) for x in range(8)}
    world = FlowWorld(CELLS, u)
    assert world.copies(kernel) == {"u": (Copy(row[6], row[0]), Copy(row[1], row[7]))}
    assert_is_exchange(world, kernel)


def test_corners_components_thick_halos_and_several_fields_are_copied_as_the_kernel_does():
    cells, u, v = fields("uv", (3,), layers=2)
    kernel = stores(
        *((u[x, -2](1), u[x, 2](1)) for x in (-2, 0, 2)),  # These overlap, and agree.
        (v[0, 4](2), v(2)),
        (v[0, -2](0), v[0, 2](0)),
        ispace=cells[:, 0:2],
    )
    assert_is_exchange(FlowWorld(CELLS, u, v), kernel)
    diagonal = stores((u[6, 4](0), u(0)), ispace=cells[0:2, 0:2])
    assert_is_exchange(FlowWorld(CELLS, u), diagonal)


@pytest.mark.parametrize(
    ("stencil", "periodic", "layout"),
    [("D2Q9", (True, True), "fzyx"), ("D3Q15", (True, False, True), "numpy")],
)
def test_the_periodic_streams_of_a_lattice_are_exchanges_for_either_parity(
    stencil, periodic, layout
):
    from lbmpy.lattice import Lattice, PeriodicStream

    cells = (5, 4, 3)[: len(periodic)]
    f = Lattice("f", stencil, patch_of(*cells).cells, layout=layout)
    world = FlowWorld(cells, f)
    for kernel in map(built, PeriodicStream(f, periodic)._handlers):
        assert_is_exchange(world, kernel, t_f=0)
        assert_is_exchange(world, kernel, t_f=1)
        assert world.copies(kernel, t_f=0) != world.copies(kernel, t_f=1)
        assert world.copies(kernel) is None


NEAR_MISSES = {
    "one cell short": lambda u, v: [(u[-1, 0](0), u[4, 0](0))],
    "a mirror at a wall": lambda u, v: [(u[-1, 0](0), u(0))],
    "sheared": lambda u, v: [(u[6, 1](0), u(0))],
    "negated": lambda u, v: [(u[6, 0](0), -u(0))],
    "a jump in pressure": lambda u, v: [(u[6, 0](0), u(0) + sp.Symbol("jump"))],
    "rounded": lambda u, v: [(u[6, 0](0), ps.tcast(ps.tcast(u(0), "float32"), "float64"))],
    "another component": lambda u, v: [(u[6, 0](0), u(1))],
    "another field": lambda u, v: [(u[6, 0](0), v(0))],
    "and something else": lambda u, v: [(u[6, 0](0), u(0)), (v(0), sp.Float(1))],
    "where a value says so": lambda u, v: [
        (u[6, 0](0), sp.Piecewise((u(0), v(0) > 0.5), (u[6, 0](0), True)))
    ],
    "there and back": lambda u, v: [(u[6, 0](0), u(0)), (u(0), u[6, 0](0))],
    "beyond the ghost layer": lambda u, v: [(u[-2, 0](0), u[4, 0](0))],
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_kernel_that_does_anything_else_is_no_exchange(name):
    cells, u, v = fields("uv", (2,))
    operator = storing(*NEAR_MISSES[name](u, v), ispace=cells[0:1, :])
    with hooked():
        operator.generate_code()
    assert FlowWorld(CELLS, u, v).copies(operator) is None


def test_a_kernel_written_for_another_length_is_no_exchange():
    cells, u = fields()
    kernel = stores((u[6, 0](), u()), ispace=cells[0:1, :])
    assert FlowWorld(CELLS, u).copies(kernel) and not FlowWorld((7, 4), u).copies(kernel)


def test_on_plain_fields_the_domain_is_what_lies_within_the_ghost_layers():
    u = ps.fields("u: [2D]")
    kernel = compiled(ps.Assignment(u[6, 0], u[0, 0]), iteration_slice=ps.make_slice[1, :])
    buffer = (world := World(CELLS).add("u")).buffers["u"]

    def copies(buffer):
        return periodic_copies(
            kernel.kernel, {"u": Passed(world.name("u"), buffer, False, None)}, {}
        )

    assert [copy.offset for copy in copies(buffer)["u"]] == [(0, 6, 0)]
    assert copies(replace(buffer, ghost_layers=0)) is None
