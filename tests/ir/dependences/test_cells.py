from dataclasses import replace
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.sketches import GRID, buffer_for, exchange, host, stencil

from graphdh.ir.dependences.cells import are_independent, clashes
from graphdh.ir.dependences.pattern import AccessPattern
from graphdh.ir.kernel import Access, Kernel
from graphdh.ir.ops import Argument, Effect, Launch
from graphdh.ir.region import Region

U, V = buffer_for(host("u")), buffer_for(host("v"))


def in_place(reads, writes, visited, space=None):
    accesses = [Access("u", 0, at) for at in reads] + [Access("u", 0, at, True) for at in writes]
    read, written = (
        Region.union(visited.shifted(at) for at in each).across(range(1))
        for each in (reads, writes)
    )
    argument = Argument("u", Effect.exact(U, read, written))
    return AccessPattern(Launch(Kernel("k", stencil=tuple(accesses)), (argument,), space))


OFFSETS = st.tuples(st.integers(-1, 1), st.integers(-1, 1))
AXES = st.builds(range, st.integers(1, 2), st.integers(2, 5), st.integers(1, 3))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.sets(OFFSETS, max_size=3), st.sets(OFFSETS, min_size=1, max_size=2), AXES, AXES)
def test_cells_clash_exactly_if_two_visits_touch_a_value_that_one_writes(reads, writes, x, y):
    meet = any(
        (p[0] + w[0], p[1] + w[1]) == (q[0] + a[0], q[1] + a[1])
        for p, q in product(product(x, y), repeat=2)
        if p != q
        for w, a in product(writes, reads | writes)
    )
    assert are_independent(in_place(reads, writes, Region.box(x, y), (x, y))) is not meet


@pytest.mark.parametrize(("read", "steps"), [((1, 0), []), ((1, 1), [(1, 1)])])
def test_on_a_checkerboard_only_the_diagonal_neighbours_clash(read, steps):
    cells = (Region.box(range(x, x + 1), range(1 + x % 2, 5, 2)) for x in range(1, 5))
    pattern = in_place([(0, 0), read], [(0, 0)], Region.union(cells))
    assert [clash.step for clash in clashes(pattern)] == steps


def test_two_arguments_that_are_one_array_clash():
    assert are_independent(AccessPattern(stencil("step", U, V)))
    assert not are_independent(AccessPattern(stencil("step", U, U)))


def test_nothing_is_proven_of_a_kernel_that_was_not_analysed():
    step = stencil("step", U, V)
    opaque = replace(step, kernel=replace(step.kernel, stencil=(), opaque="it calls a function"))
    assert not are_independent(AccessPattern(opaque))


def test_the_copies_of_an_exchange_are_independent_unless_two_write_one_cell():
    assert are_independent(AccessPattern(exchange(U)))
    assert not are_independent(AccessPattern(replace(exchange(U), copies=GRID.mirrors * 2)))
