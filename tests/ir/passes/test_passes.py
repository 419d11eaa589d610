"""Each pass by itself, on programs that can be checked by eye."""

from dataclasses import replace
from textwrap import dedent

import numpy as np
import pytest
from support.sketches import GRID, allocate, exchange, fill, gather, host, stencil, transfer

from graphdh.ir import ops
from graphdh.ir.column import Column
from graphdh.ir.loops import unrolled
from graphdh.ir.ops import Loop
from graphdh.ir.passes.pipeline import PASSES, optimize
from graphdh.ir.printer import format_program
from graphdh.ir.program import Program
from graphdh.ir.totals import counts, peak_bytes

u, v, w = map(host, "uvw")
ud, vd = u.other_side, v.other_side
SETUP = (*allocate(u, v, w, ud, vd), *(ops.View(name, GRID.cells) for name in (u, v, w, ud, vd)))
CALLBACK = ops.Opaque("callback", (ops.Effect.possible(u, GRID.inner),))


def optimized(passes, *body, **options):
    result = optimize(Program(SETUP + body), passes, **options).program
    return Program(result.body[len(SETUP) :])


def assert_becomes(name, body, text):
    assert format_program(optimized([name], *body)) == dedent(text).strip()


def test_a_repeated_upload_and_a_round_trip_go():
    body = transfer(u), transfer(u), stencil("k", ud, vd), transfer(ud), transfer(vd)
    after = """
        upload @u -> @u.d (288 B)
        kernel k @u.d -> @v.d
        download @v.d -> @v (288 B)
    """
    assert_becomes("redundant-transfers", body, after)


def test_an_upload_of_a_constant_moves_before_its_loop():
    after = """
        upload @u -> @u.d (288 B)
        loop 50:
          kernel k @u.d -> @v.d
    """
    assert_becomes("hoist-uploads", [Loop(50, (transfer(u), stencil("k", ud, vd)))], after)


def test_an_upload_does_not_pass_a_kernel_that_reads_the_old_values():
    after = """
        kernel k @u.d -> @v.d
        upload @u -> @u.d (288 B)
        loop 49:
          kernel k @u.d -> @v.d
    """
    assert_becomes("hoist-uploads", [Loop(50, (stencil("k", ud, vd), transfer(u)))], after)


def test_a_download_sinks_out_of_the_inner_loop_only_as_far_as_the_gather():
    steps = Loop(50, (stencil("k", ud, vd), transfer(vd)))
    after = """
        loop 4:
          loop 50:
            kernel k @u.d -> @v.d
          download @v.d -> @v (288 B)
          gather_array @v
    """
    assert_becomes("sink-downloads", [Loop(4, (steps, gather(v)))], after)


def test_a_download_that_is_overwritten_unread_goes():
    after = """
        kernel k @u.d -> @v.d
        download @v.d -> @v (288 B)
    """
    assert_becomes("dead-transfers", (transfer(vd), stencil("k", ud, vd), transfer(vd)), after)


def test_ghost_cells_stay_current_through_a_transfer_and_a_constant_fill():
    after = """
        exchange @u (160 B)
        upload @u -> @u.d (288 B)
        fill @v [0:1, 0:6, 0:6] value=0.0
    """
    body = exchange(u), transfer(u), exchange(ud), fill(v), exchange(v)
    assert_becomes("redundant-exchanges", body, after)


def test_an_exchange_of_a_constant_moves_before_its_loops():
    after = """
        exchange @u (160 B)
        loop 4:
          loop 50:
            kernel k @u -> @v
    """
    body = [Loop(4, (Loop(50, (exchange(u), stencil("k", u, v))),))]
    assert_becomes("hoist-exchanges", body, after)


def test_an_unread_exchange_is_left_only_for_the_end():
    after = """
        loop 50:
          kernel k @u -> @v
        exchange @v (160 B)
    """
    assert_becomes("dead-exchanges", [Loop(50, (stencil("k", u, v), exchange(v)))], after)


def test_an_exchange_loses_its_corners_but_for_the_last_time():
    after = """
        loop 49:
          exchange @u (128 B)
          kernel k @u -> @v
        exchange @u (160 B)
        kernel k @u -> @v
    """
    assert_becomes("trim-exchanges", [Loop(50, (exchange(u), stencil("k", u, v)))], after)


def test_a_dead_chain_goes_at_once():
    body = fill(v), stencil("a", u, v), stencil("b", v, w), fill(v), fill(w, value=1.0)
    after = """
        fill @v [0:1, 0:6, 0:6] value=0.0
        fill @w [0:1, 0:6, 0:6] value=1.0
    """
    assert_becomes("dead-kernels", body, after)


def test_a_sunk_op_takes_its_last_scalar():
    values = Column(np.arange(50.0).tobytes())
    result = optimized(["dead-kernels"], Loop(50, (gather(u), fill(v, value=values))))
    assert format_program(result).endswith("\nfill @v [0:1, 0:6, 0:6] value=49.0")


@pytest.mark.parametrize("count", range(1, 12))
def test_values_that_go_round_several_buffers_keep_every_scalar_in_step(count):
    values = Column(np.arange(float(count)).tobytes())
    marks = (replace(stencil("k", w, w), scalars=(("t", values),)),)
    rotate = (
        transfer(u),
        transfer(v),
        ops.Swap(ud, vd),
        transfer(ud),
        transfer(vd),
        ops.Swap(ud, vd),
    )
    body = Loop(count, (*rotate, exchange(u), *marks)), gather(u), gather(w)
    result = optimized(None, exchange(u), *body, outputs=[])
    launches = [op for op in unrolled(result.body) if isinstance(op, ops.Launch)]
    assert [dict(op.scalars)["t"] for op in launches] == list(range(count))


@pytest.mark.parametrize(
    "between", [CALLBACK, ops.View(u, GRID.cells, changed=GRID.inner - GRID.inner)]
)
def test_no_pass_crosses_a_barrier_or_a_writable_view(between):
    body = Loop(
        5, (exchange(u), transfer(u), stencil("k", ud, vd), transfer(vd), gather(v), between)
    )
    after = counts(optimized(None, body).body)
    assert (after["exchanges"], after["uploads"]) == (5, 5)


def test_an_exchange_with_another_rank_is_left_alone():
    remote = replace(exchange(u), copies=(replace(GRID.mirrors[0], peer=1), *GRID.mirrors[1:]))
    body = Loop(5, (remote, remote))
    assert optimized(None, body, outputs=[]) == optimized([], body)


def scratch_program(*order):
    ops_of = {
        name: stencil(name, *pair)
        for name, pair in {"uv": (u, v), "vu": (v, u), "uw": (u, w), "wu": (w, u)}.items()
    }
    body = [op for name in order for op in (exchange(host(name[0])), ops_of[name])]
    return Program((*allocate(u, v, w), fill(u), Loop(9, tuple(body))))


def test_scratch_buffers_with_disjoint_lifetimes_become_one():
    program = scratch_program("uv", "vu", "uw", "wu")
    result = optimize(program, ["share-buffers"], outputs=["u"])
    assert "bind w = @v" in format_program(result.program)
    assert "@w" not in format_program(result.program)
    assert peak_bytes(program) - peak_bytes(result.program) == GRID.nbytes
    assert [change.bytes_saved for change in result.changes] == [GRID.nbytes]


def test_buffers_that_are_live_together_or_at_the_end_stay_apart():
    assert not optimize(scratch_program("uv", "uw", "vu", "wu"), ["share-buffers"], ["u"]).changes
    assert not optimize(scratch_program("uv", "vu", "uw", "wu"), ["share-buffers"]).changes


def test_a_fragment_that_needs_all_it_does_stays_one_loop_and_its_last_period():
    binds = [ops.Bind(op.name, op.buffer) for op in allocate(u, v)]
    step = exchange(u), stencil("k", u, v), ops.Swap(u, v)
    body = optimize(Program((*binds, Loop(10**12, step))), PASSES).program.body
    assert [node.count for node in body if isinstance(node, Loop)] == [10**12 // 2 - 1]
    assert len(body) == 2 + 1 + 6


@pytest.mark.parametrize("count", [2, 3, 50])
def test_an_exchange_that_only_the_first_iteration_can_do_without_stays(count):
    body = fill(u), Loop(count, (exchange(u), stencil("k", u, u)))
    assert optimized(["hoist-exchanges"], *body) == optimized([], *body)
