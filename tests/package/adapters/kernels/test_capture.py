import copy
import pickle

import pystencils as ps
import pytest
import sympy as sp
from pystencils.backend.ast.expressions import PsExpression
from pystencils.backend.ast.structural import PsStatement
from pystencils.backend.constants import PsConstant
from pystencils.codegen.driver import DefaultKernelCreationDriver
from support.devices import hooked
from support.kernels import CASES, A, U, V, X, plain

from graphdh.adapters.kernels.capture import capture_of
from graphdh.ir.body import expressions as ex
from graphdh.ir.body import statements as st
from graphdh.ir.body.expressions import Function, Operator, Type
from graphdh.ir.body.tree import ArrayKind


def body_of(name):
    with hooked():
        return capture_of(CASES[name]().kernel).body


def test_every_operation_and_conversion_is_a_typed_node():
    update = A(V.center, sp.Piecewise((sp.exp(U[1, 0]), X < 3), (ps.tcast(X, "float64"), True)))
    with hooked():
        (store,) = capture_of(ps.create_kernel(update)).body.statements
    x, y = (ex.Counter(Type.INT64, axis) for axis in range(2))
    zero, one, three = (ex.Constant(Type.INT64, n) for n in (0, 1, 3))
    east = ex.Binary(Type.INT64, Operator.ADD, x, one), ex.Binary(Type.INT64, Operator.ADD, y, zero)
    assert store.value == ex.Select(
        Type.FLOAT64,
        ex.Binary(Type.BOOL, Operator.LESS, x, three),
        ex.Math(Type.FLOAT64, Function.EXP, (ex.Load(Type.FLOAT64, "u", (*east, zero)),)),
        ex.Cast(Type.FLOAT64, x),
    )


def test_a_reduction_is_one_statement():
    body = body_of("reduction-Max")
    ((result, operation, value),) = ((s.result, s.operation, s.value) for s in body.statements)
    assert (result, operation, value.field) == ("total", st.Reduction.MAX, "u")
    assert body.array("total").kind is ArrayKind.POINTER


def test_a_boundary_kernel_reads_members_of_its_list_and_items_of_tables():
    body = body_of("boundary-NoSlip-pull-BOTH")
    assert body.index_list == "links"
    assert {part.member for part in body.parts() if isinstance(part, ex.Member)} == {
        "x",
        "y",
        "dir",
    }
    assert {part.shape for part in body.parts() if isinstance(part, ex.Table)} == {(9,)}


def test_the_body_is_the_same_for_every_target_and_optimisation():
    same = ("optimised-openmp", "optimised-blocked", "on_gpu-CUDA", "on_gpu-HIP")
    assert len({body_of(name) for name in same}) == 1


def test_a_statement_of_unknown_meaning_is_opaque_and_makes_a_barrier():
    class Driver(DefaultKernelCreationDriver):
        def parse_kernel_body(self, assignments):
            body = super().parse_kernel_body(assignments)
            body.statements.append(
                PsStatement(PsExpression.make(PsConstant(1, self._ctx.index_dtype)))
            )
            return body

    call = plain(A(V.center, U.center))
    with hooked():
        call.kernel = Driver(ps.CreateKernelConfig())(A(V.center, U.center))
    kernel = call.launch().kernel
    assert kernel.body.statements[-1] == st.OpaqueStatement("it holds a PsStatement")
    assert (kernel.opaque, kernel.host_source) == ("it holds a PsStatement", kernel.source)


@pytest.mark.parametrize("name", ["tensor", "on_gpu-CUDA"])
def test_a_pickled_kernel_keeps_its_body_and_needs_no_graphdh(name):
    with hooked(simulate_gpu=True):
        kernel = CASES[name]().kernel
    kernel._launch_config_factory = None  # Stock's own, which cannot be pickled.
    pickled = pickle.dumps(kernel)
    assert pickled.count(b"graphdh") == 1  # the key in its metadata
    assert capture_of(pickle.loads(pickled)).body == capture_of(kernel).body
    assert capture_of(copy.deepcopy(kernel)) is capture_of(kernel)
