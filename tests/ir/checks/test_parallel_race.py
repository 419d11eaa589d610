"""Which kernels race on which threads. They are lowered, and never compiled or run."""

import numpy as np
import pystencils as ps
import pytest
import sympy as sp
from support.devices import hooked

from graphdh.adapters.kernels.launch import Passed, lower_launch
from graphdh.ir.buffer import Buffer, Origin, Side
from graphdh.ir.checks.run import check
from graphdh.ir.ops import Window
from graphdh.ir.program import Program
from graphdh.recording.memory import laid_out_as

u, v = ps.fields("u, v: double[2D]", layout="c")
total = ps.Field.create_generic("total", 1, field_type=ps.FieldType.CUSTOM)
x, y = ps.DEFAULTS.spatial_counters[:2]
ENTRY = np.dtype([("x", "i8"), ("y", "i8")], align=True)
cells = ps.Field.create_generic("cells", 1, ENTRY, field_type=ps.FieldType.INDEXED)
GAUSS_SEIDEL = ps.Assignment(u.center, (u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1]) / 4)
ALONG_ROWS = ps.Assignment(u.center, u.center + u[0, -1])


def findings(rules, threads="openmp", entries=(), openmp=(), window=None, **options):
    target = ps.Target.CUDA if threads == "gpu" else ps.Target.CPU
    config = ps.CreateKernelConfig(target=target, skip_independence_check=True, **options)
    config.cpu.openmp.enable = threads == "openmp"
    for option, value in dict(openmp).items():
        setattr(config.cpu.openmp, option, value)
    with hooked():
        kernel = ps.create_kernel(rules, config)
    side, passed = Side.DEVICE if threads == "gpu" else Side.HOST, {}
    for name in {field.name for field in kernel.get_fields()}:
        array = {"total": np.zeros(10), "cells": np.array([*entries], ENTRY)}.get(name)
        like = Buffer(0, name, side, origin=Origin.FOREIGN)
        if name == "cells":
            like = Buffer(0, name, side, origin=Origin.INDEX_LIST, contents=array.tobytes())
        buffer = laid_out_as(np.zeros((10, 8)) if array is None else array, like)
        passed[name] = Passed(buffer, buffer, True, window)
    launch = lower_launch(kernel, "sweep", passed, {})
    assert not launch.unseen
    return check(Program((launch,)))


def races(*arguments, **options):
    return [each.cause for each in findings(*arguments, **options).errors]


def test_a_sweep_in_place_races_on_threads_and_is_gauss_seidel_without():
    assert races(GAUSS_SEIDEL, threads=None) == []
    assert races(GAUSS_SEIDEL, openmp={"num_threads": 1}) == []
    assert races(GAUSS_SEIDEL) == [
        "each cell writes u[0,0] and reads u[-1,0], and OpenMP threads do so in no fixed order"
    ]
    assert "GPU threads" in races(GAUSS_SEIDEL, threads="gpu")[0]


def test_it_races_on_a_view_as_well():
    assert races(GAUSS_SEIDEL, window=Window(2 * 64, (6, 8), (64, 8)))
    assert races(GAUSS_SEIDEL, window=Window(2 * 64, (3, 8), (64, 8))) == []  # it visits one row


def test_openmp_visits_each_row_in_order_unless_the_loops_are_collapsed():
    assert races(ALONG_ROWS) == []
    assert races(ALONG_ROWS, openmp={"collapse": 2})
    assert races(ALONG_ROWS, threads="gpu")


def test_a_red_black_sweep_is_no_race():
    assert races(GAUSS_SEIDEL, "gpu", iteration_slice=ps.make_slice[1:-1:2, 1:-1:2]) == []
    assert races(GAUSS_SEIDEL, "gpu", iteration_slice=ps.make_slice[1:-1:2, 1:-1])


def test_a_sweep_under_a_mask_gets_a_note_since_the_mask_may_be_red_and_black():
    masked = ps.Assignment(
        u.center, sp.Piecewise((GAUSS_SEIDEL.rhs, v.center > 0), (u.center, True))
    )
    assert [each.code for each in findings(masked)] == ["unseen"]
    assert not findings(masked, threads=None)


def test_scattering_to_both_neighbours_is_a_race_of_writes():
    scatter = [ps.Assignment(v[d, 0], u.center) for d in (-1, 1)]
    (cause,) = races(scatter, allow_double_writes=True)
    assert cause.startswith("each cell writes v[-1,0] and writes v[1,0]")
    assert races(scatter[:1]) == []


@pytest.mark.parametrize(("index", "expected"), [(0, True), (y, True), (x, False)])
def test_a_sum_made_by_hand_races_unless_each_thread_has_its_own(index, expected):
    place = total.absolute_access((index,), ())
    assert bool(races(ps.Assignment(place, place + u.center))) == expected


@pytest.mark.parametrize("entries", [[(2, 2), (4, 4)], [(2, 2), (4, 4), (2, 2)]])
def test_entries_that_name_one_cell_twice_race(entries):
    deposit = ps.Assignment(u.center, u.center + 1)
    assert bool(races(deposit, entries=entries, index_field=cells)) == (len(entries) == 3)


@pytest.mark.parametrize(("other", "expected"), [((3, 2), True), ((3, 3), False)])
def test_entries_race_if_they_are_neighbours(other, expected):
    assert bool(races(GAUSS_SEIDEL, entries=[(2, 2), other], index_field=cells)) == expected
