"""Findings on `PatchData`, whose periodicity is read off the script's own kernels."""

import numpy as np
import pystencils as ps
import pytest
from support.patches import (
    NX,
    PATCH,
    Channel,
    Strip,
    diffusion,
    operator,
    u,
    v,
    w,
    wrapping,
)

import graphdh
from graphdh.ir.checks.run import check
from graphdh.ir.trace_file import decode, encode


def findings(script):
    """They are the same for the saved trace."""
    with graphdh.trace(check=True) as trace:
        script()
    program = trace.graph().program
    assert list(check(decode(encode(program)))) == list(check(program))
    return [each for each in check(program) if each.code != "unused-array"]


def codes(found):
    return [(each.code, each.array) for each in found]


def test_zero_ghost_cells_are_walls_along_an_axis_that_nothing_wraps():
    assert findings(lambda: Strip().run(9)) == []


def test_a_wrap_before_the_swap_leaves_the_first_step_stale_and_the_advice_names_its_kernel():
    def script():
        strip = Strip()
        for _ in range(9):
            strip.diffuse(strip.data)
            strip.wrap(strip.data)
            strip.data.swap(u, v)

    (error,) = (each for each in findings(script) if each.severity == "error")
    assert (error.code, error.array, error.count) == ("stale-ghost", "u", 9)
    assert "call 'wrap'" in error.help
    assert "dh." not in str(error)


def test_a_view_from_before_the_first_wrap_knows_the_periodicity_too():
    def script():
        strip = Strip()
        kept = strip.data[u]
        strip.run(2).wrap(strip.data)
        kept[1, 2] += 1.0
        strip.diffuse(strip.data)

    assert codes(findings(script)) == [("stale-ghost", "u")]


def test_ghost_cells_that_the_script_copies_itself_are_current():
    def script():
        strip = Strip().run(1)
        for _ in range(4):
            strip.data[u][0], strip.data[u][-1] = strip.data[u][-2], strip.data[u][1]
            strip.diffuse(strip.data)
            strip.data.swap(u, v)

    assert findings(script) == []


@pytest.mark.parametrize(
    ("treatment", "expected"),
    [
        (lambda data: None, [("unseen", "w")]),
        (lambda data: wrapping(w)(data), []),
        (lambda data: data[w].__setitem__(np.s_[:: NX + 1], 1.0), []),
    ],
    ids=["left at zero", "wrapped", "given wall values"],
)
def test_an_array_beside_a_periodic_one_is_no_error_but_may_get_a_note(treatment, expected):
    def script():
        data = Strip().data
        for _ in range(5):
            wrapping(u)(data)
            diffusion(u, w)(data)
            treatment(data)
            diffusion(w, u)(data)

    assert codes(findings(script)) == expected


def test_a_stencil_wider_than_the_ghost_layers_is_out_of_bounds():
    def script():
        strip, larger = Strip(), np.zeros((NX + 6, 8))
        strip.data[u] = larger[2:-2]  # so that what lies outside is the script's own memory
        operator("far", (v(), u[2, 0]()))(strip.data)

    (error,) = (each for each in findings(script) if each.severity == "error")
    assert (error.code, error.array) == ("out-of-bounds", "u")
    assert "2 ghost layers" in error.help


def test_a_staggered_fields_one_sided_halo_is_not_too_thin():
    flux = ps.grids.StaggeredField(
        "flux", ps.grids.Staggering.Edge2D, (), patch=PATCH, layout=v.layout
    )

    def script():
        data = Strip().data
        data.add_field(flux)
        operator("divergence", (v(), sum(flux.face[side] for side in "nesw")))(data)
        return data.asnumpy(v)

    assert findings(script) == []


def test_a_lattice_whose_periodic_stream_stops_reads_stale_populations():
    (error,) = findings(lambda: Channel().run(1).run(8, wraps=False))[:1]
    assert (error.code, error.array, error.count) == ("stale-ghost", "f", 7)
    assert "call 'handle_x_periodicity'" in error.help
    assert f"last written at patches.py:{error.line} " in error.cause  # not by a wall's kernel
