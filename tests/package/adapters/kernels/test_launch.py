import copy
import gc
import pickle
import subprocess
import sys
import weakref
from dataclasses import replace

import pystencils as ps
import pytest
import sympy as sp
from pystencils.backend.kernelcreation import SparseIterationSpace
from support.command import HEAT
from support.devices import hooked
from support.flow import FlowWorld, generated, lattice_kernels, needs_flow, storing
from support.kernels import CASES, A, T, U, V, X, Y, plain

from graphdh.adapters.kernels.launch import Passed, lower_launch, shaping_scalars
from graphdh.ir.kernel import Access
from graphdh.ir.region import EMPTY


def made(name):
    with hooked():
        return CASES[name]()


def described(assignments, **options):
    with hooked():
        return plain(assignments, **options).launch().kernel


def test_a_kernel_is_described_by_its_stencil_and_its_costs():
    launch = made("fixed_shape-2-fzyx").launch()
    assert launch.kernel.stencil == (
        Access("f", 0, (1, 0)),
        Access("f", 1, (0, 0)),
        Access("f", 2, (0, -1)),
        Access("g", 0, (0, 0), write=True),
        Access("g", 2, (0, 0), write=True),
    )
    assert (launch.kernel.operations, launch.kernel.bytes_per_cell) == (2, 40)
    assert (launch.space, launch.visits) == ((range(1, 5), range(1, 4)), 12)


def test_the_value_axes_of_a_tensor_are_flattened_in_c_order():
    stencil = made("tensor").launch().kernel.stencil
    assert [each.component for each in stencil] == [2, 3, 5, 1, 4]


def test_the_stencil_says_what_is_uncertain_or_not_constant():
    assert Access("u", 0, (1, 0), certain=False) in made("upwind").launch().kernel.stencil
    assert Access("u", 0, None) in made("symbolic_offset").launch().kernel.stencil
    assert Access("f", None, (1, 0)) in made("component_by_parity").launch().kernel.stencil
    assert Access("total", 0, None, write=True) in made("reduction-Add").launch().kernel.stencil


@pytest.mark.parametrize(
    ("name", "space", "visits"),
    [
        ("strided_slice", (range(1, 8, 3), range(2, 7, 2)), 9),
        ("triangle", None, 10),
        ("boundary-NoSlip-pull-BOTH", None, 9),
    ],
)
def test_space_is_given_only_for_a_box(name, space, visits):
    launch = made(name).launch()
    assert (launch.space, launch.visits) == (space, visits)


a, b = sp.symbols("a b")


@pytest.mark.parametrize(
    ("rhs", "text", "operations"),
    [
        (U.center + 0.1 * (U[1, 0] - U.center), "0.1*u[1,0] + 0.9*u[0,0]", 3),
        (a * (U[1, 0] - b) / U.center, "a/u[0,0]*(-b + u[1,0])", 4),
        (-U.center / (a + b), "-1/(a + b)*u[0,0]", 1),
        (sp.sqrt(a * b) + sp.Max(U.center, 0), "sqrt(a*b) + max(0, u[0,0])", 2),
        (sp.Piecewise((a, (U.center > 0) & (b < 1)), (2, True)), None, 0),
    ],
)
def test_the_formula_reads_like_python_and_work_done_once_is_not_counted(rhs, text, operations):
    kernel = described(A(V.center, rhs))
    assert kernel.formula == (f"v[0,0] = {text or 'a if u[0,0] > 0 and b < 1 else 2'}",)
    assert kernel.operations == operations


def test_the_formula_tells_absolute_indices_from_offsets():
    table = ps.Field.create_generic("table", 2, "float64", field_type=ps.FieldType.CUSTOM)
    kernel = described(A(V.center, table.absolute_access((Y, X), ())))
    assert kernel.formula == ("v[0,0] = table[@ctr_1,@ctr_0]",)
    outflow = made("boundary-Outflow-pull-BOTH").launch().kernel
    assert "links[0].pdf_nd = pdf_inter" in outflow.formula


def test_the_formula_shows_branches():
    assert made("flow_cases-False").launch().kernel.formula == (
        "if f[0,0](0) > 0:",
        "  g[0,0](0) = f[0,0](0) + f[0,0](1)",
    )


def test_a_name_is_the_scripts_else_the_functions_else_from_what_is_written():
    assert made("in_place").launch("relax").kernel.name == "relax"
    assert described(A(V.center, U.center), function_name="copy").name == "copy"
    assert described(A(V.center, U.center)).name == "update_v"
    assert made("boundary-Outflow-pull-BOTH").launch().kernel.name == "update_pdfs"
    fields = ps.fields("a, b, c, d: double[2D]")
    assert described([A(f.center, 0) for f in fields]).name == "update_a_b_etc"


@pytest.mark.parametrize(
    ("name", "shaping"),
    [
        ("symbolic_slice", {"n"}),
        ("symbolic_offset", {"n"}),
        ("red_black_by_slice", {"n"}),
        ("every_other_step", set()),
        ("component_by_parity", set()),
        ("random_numbers", set()),
    ],
)
def test_only_scalars_that_move_the_footprint_are_shaping(name, shaping):
    assert shaping_scalars(made(name).kernel) == shaping


def test_an_index_into_a_time_series_is_not_shaping():
    series = ps.Field.create_generic("series", 1, field_type=ps.FieldType.CUSTOM)
    with hooked():
        kernel = ps.create_kernel(A(V.center, series.absolute_access((T,), ())))
    assert not shaping_scalars(kernel)


def test_calls_share_one_description_and_differ_by_their_shaping_scalars():
    call = made("symbolic_slice")
    first, second = call.launch(), replace(call, scalars={"n": 1}).launch()
    assert first.kernel is second.kernel
    assert (first.space[0], second.space[0]) == (range(2, 5, 2), range(1, 4, 2))


def test_an_index_list_whose_entries_are_unknown_gives_may_sets():
    call = made("boundary-NoSlip-pull-BOTH")
    buffers = {
        each.field: replace(each.effect.buffer, contents=b"") for each in call.launch().arguments
    }
    passed = {field: Passed(buffer, buffer, False, None) for field, buffer in buffers.items()}
    pdfs = lower_launch(call.kernel, None, passed, {}).effects[1]
    assert (pdfs.must_write, pdfs.may_write) == (EMPTY, buffers["pdfs"].cells)


def test_the_analysis_does_not_keep_a_kernel_alive():
    call = made("in_place")
    call.launch()
    kernel = weakref.ref(call.kernel)
    del call
    gc.collect()
    assert kernel() is None


@pytest.mark.parametrize("name", ["optimised-all", "reduction-Add", "boundary-UBB-pull-BOTH"])
def test_the_hooks_leave_the_generated_code_alone(name):
    assert made(name).kernel.get_c_code() == CASES[name]().kernel.get_c_code()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
@pytest.mark.parametrize("name", ["optimised-blocked", "boundary-UBB-pull-BOTH"])
def test_a_copied_kernel_keeps_its_footprint(name, clone):
    call = made(name)
    launch = replace(call, kernel=clone(call.kernel)).launch()
    assert launch.kernel.opaque is None and launch.arguments == call.launch().arguments


def test_a_change_in_pystencils_makes_a_barrier_and_no_error(monkeypatch):
    stock, calls = SparseIterationSpace.get_spatial_counter_declarations, []

    def changed(space, context):
        calls.append(context)
        if len(calls) == 1:  # graphdh's hook comes before pystencils' own use.
            raise AttributeError("moved")
        return stock(space, context)

    monkeypatch.setattr(SparseIterationSpace, "get_spatial_counter_declarations", changed)
    launch = made("boundary-NoSlip-pull-BOTH").launch()
    assert "not as expected" in launch.unseen
    assert launch.effects[1].may_write is launch.effects[1].buffer.cells


def test_a_pystencils_that_moved_a_backend_class_gets_one_warning_and_barriers():
    code = f"""
import pystencils.backend.functions
del pystencils.backend.functions.PsIrFunction
import graphdh
with graphdh.trace() as trace:
    exec({HEAT + "step(); step()"!r})
print(trace.graph(), dh.max("u"))
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stderr.count("so all kernels are barriers") == 1, result.stderr
    assert "opaque kernel smooth u, v -> v" in result.stdout
    assert result.stdout.endswith(" 1.0\n")


@needs_flow
def test_a_flow_kernel_visits_cells_that_count_the_thickest_ghost_layers():
    thick, bare = (ps.grids.TensorField(n, 2, ghost_layers=g) for n, g in (("t", 2), ("b", 0)))
    operator = generated(storing((bare(), thick[-2, 1]()), ispace=(slice(1, None), slice(None))))
    launch = FlowWorld((5, 4), thick, bare).call(operator)
    assert launch.space == (range(3, 7), range(2, 6))
    assert launch.counters == (range(1, 5), range(4))
    assert {each.field: (each.stripped, launch.shift(each)) for each in launch.arguments} == {
        "t": (((2, 2), (2, 2)), ()),
        "b": (((0, 0), (0, 0)), (-2, -2)),
    }


@needs_flow
def test_a_lattice_kernel_has_fixed_components_for_each_parity_and_open_ones_for_other_times():
    f, collide, _ = lattice_kernels("D2Q9", "fzyx")
    assert shaping_scalars(collide.kernel) == {"t_f"}

    def components_read_at(offset, time):
        stencil = FlowWorld((4, 3), f).call(collide, t_f=time).kernel.stencil
        return [each.component for each in stencil if each.offset == offset and not each.write]

    south_west, north_east = (f.stencil.index(each) for each in ((-1, -1), (1, 1)))
    found = [components_read_at((1, 1), time) for time in (0, 1, 2)]
    assert found == [[south_west], [north_east], [None]]


@needs_flow
def test_the_hashes_that_name_flow_graphs_and_nodes_are_in_no_name_and_no_code():
    f, collide, (_, wall, _) = lattice_kernels("D2Q9", "fzyx")
    for kernel, name in ((collide, "collide"), (wall, "update_f")):
        made_up = kernel.kernel.name[-6:]
        described = FlowWorld((4, 3), f).call(kernel, t_f=0).kernel
        assert int(made_up, 16) and made_up in kernel.code
        assert described.name == name and made_up not in repr(described)
