"""Kernels of every kind that pystencils and lbmpy make, each with small arrays to run it on."""

from functools import partial
from platform import machine

import numpy as np
import pystencils as ps
import sympy as sp
from lbmpy import LBMConfig, LBMOptimisation, LBStencil, Method, boundaries, create_lb_method
from lbmpy.advanced_streaming import Timestep
from lbmpy.boundaries.boundaryhandling import create_lattice_boltzmann_boundary_kernel
from lbmpy.creationfunctions import create_lb_update_rule
from pystencils.boundaries.createindexlist import create_boundary_index_array
from pystencils.field import create_numpy_array_with_layout, layout_string_to_tuple
from pystencils.sympyextensions.astnodes import ConditionalFieldAccess
from pystencils.sympyextensions.integer_functions import bitwise_and, int_rem
from pystencils.sympyextensions.pointers import AddressOf, mem_acc
from pystencils.sympyextensions.random import Philox
from support.oracle import Call

CASES = {}
"""By name, functions that make a `Call`. `kernel_patches` must be in while they run."""

X, Y, Z = ps.DEFAULTS.spatial_counters
N, T = (ps.TypedSymbol(name, "int64") for name in "nt")
TMP = sp.Symbol("tmp")
U, V = ps.fields("u, v: double[2D]")
A = ps.Assignment


def case(function=None, /, **variants):
    """Register a function, once for each value of its one keyword."""
    if function is None:
        return partial(case, **variants)
    for values in variants.values() or [[()]]:
        for value in values:
            value = value if isinstance(value, tuple) else (value,)
            name = "-".join([function.__name__, *(getattr(v, "name", str(v)) for v in value)])
            CASES[name] = partial(function, *value)
    return function


def laplacian(f):
    return sum(f.neighbor(a, -1) + f.neighbor(a, 1) for a in range(f.spatial_dimensions))


def plain(assignments, shape=(7, 6), scalars=None, config=None, **options):
    """A call with an array of `shape` for each field of the kernel."""
    kernel = ps.create_kernel(assignments, config, **options)
    arrays = {
        f.name: np.zeros(shape + f.index_shape, f.dtype.numpy_dtype)
        for f in sorted(kernel.get_fields(), key=str)
    }
    return Call(kernel, arrays, scalars or {}, len(shape))


def laid_out(name, shape, values, layout, dtype=np.float64):
    """An array, and the fixed-size field for it."""
    order = layout_string_to_tuple(layout, len(shape + values))
    array = create_numpy_array_with_layout(shape + values, order, dtype=dtype)
    return array, ps.Field.create_from_numpy_array(name, array, len(values))


@case(shape=[(9,), (6, 5), (5, 4, 5)])
def variable_shape(*shape):
    u, v = ps.fields(f"u, v: double[{len(shape)}D]")
    return plain(A(v.center, laplacian(u)), shape)


@case(layout=[(n, layout) for n in (1, 2, 3) for layout in ("fzyx", "zyxf", "c", "f")])
def fixed_shape(rank, layout):
    (a, f), (b, g) = (laid_out(name, (6, 5, 4)[:rank], (3,), layout) for name in "fg")
    update = [A(g(2), f.neighbor(0, 1)(0) + f(1)), A(g(0), 2 * f.neighbor(rank - 1, -1)(2))]
    return Call(ps.create_kernel(update), {"f": a, "g": b}, rank=rank)


@case(dtype=["float32", "int32", "int64", "uint8"])
def typed(dtype):
    u, v = ps.fields(f"u, v: {dtype}[2D]")
    call = plain(A(v.center, u[1, 0] + u[0, -1]))
    call.noisy = ("u", "v")
    return call


@case
def tensor():
    s, t = ps.fields("s(2,3), t(3,2): double[2D]")
    return plain([A(t(2, 0), s[1, 0](0, 2)), A(t(0, 1), s[0, -1](1, 0) * s(1, 2))], (4, 5))


@case
def wide_stencil():
    return plain(A(V.center, U[-3, 0] + U[2, 1]), (9, 8))


@case
def uneven_ghost_layers():
    return plain(A(V.center, U[-2, 0] + U[0, 1]), (8, 7), ghost_layers=[(3, 0), (0, 2)])


@case
def strided_slice():
    return plain(A(V.center, laplacian(U)), (9, 8), iteration_slice=ps.make_slice[1:-1:3, 2:-1:2])


@case
def single_row():
    return plain(A(V.center, U[-1, 0]), iteration_slice=ps.make_slice[-1, :])


@case
def symbolic_slice():
    rows = ps.make_slice[N : N + 3 : 2, 1:-1]
    return plain(A(V.center, laplacian(U)), scalars={"n": 2}, iteration_slice=rows)


@case
def symbolic_offset():
    return plain(A(V.center, U[N, 0]), scalars={"n": -2}, ghost_layers=2)


@case
def triangle():
    return plain(A(V.center, U[0, -1]), iteration_slice=ps.make_slice[1:-1, X:-1])


@case
def red_black_by_slice():
    cells = ps.make_slice[1:-1, 1 + int_rem(X + N, 2) : -1 : 2]
    update = A(U.center, laplacian(U) / 4)
    return plain(update, scalars={"n": 1}, iteration_slice=cells, skip_independence_check=True)


@case
def red_black_by_condition():
    red = sp.Eq(int_rem(X + Y, 2), 0)
    return plain(A(V.center, sp.Piecewise((laplacian(U), red), (2 * U.center, True))))


@case
def in_place():
    return plain(A(U.center, 2 * U.center + V[1, 0]))


@case
def recurrence():
    return plain(A(U.center, U[-1, 0] + 1), skip_independence_check=True)


@case
def own_write_read_back():
    return plain([A(V.center, U[1, 0]), A(U.center, 2 * V.center)], skip_independence_check=True)


@case
def unused_subexpression():
    return plain([A(TMP, U[1, 1]), A(V.center, U[-1, 0])])


@case
def upwind():
    slope = sp.Piecewise((U.center - U[-1, 0], V.center > 0), (U[1, 0] - U.center, True))
    return plain(A(ps.fields("w: double[2D]").center, V.center * slope))


@case
def subexpression_in_one_branch():
    choice = sp.Piecewise((TMP, U.center > 0), (2 * U.center, True))
    return plain([A(TMP, U[1, 0]), A(V.center, choice)])


@case
def guarded_edge():
    return plain(A(V.center, ConditionalFieldAccess(U[-1, 0], X < 1, 3.0)), ghost_layers=0)


@case
def every_other_step():
    choice = sp.Piecewise((U[1, 0], sp.Eq(int_rem(T, 2), 0)), (U[-1, 0], True))
    return plain(A(V.center, choice), scalars={"t": 4})


@case
def component_by_parity():
    f = ps.fields("f(2): double[2D]")
    return plain(A(V.center, f[1, 0](bitwise_and(T, 1))), scalars={"t": 3})


@case
def random_numbers():
    numbers, draw = Philox("rng", "float64", 2).get_random_vector(T)
    return plain([draw, A(V.center, U[0, 1] + numbers[0])], scalars={"t": 5})


@case
def pointer_arithmetic():
    return plain(A(V.center, mem_acc(AddressOf(U.center), 1)), ghost_layers=1)


@case
def restriction():
    fine = ps.Field.create_generic("fine", 2, field_type=ps.FieldType.CUSTOM)
    cells = [fine.absolute_access((2 * X + i, 2 * Y), ()) for i in (0, 1)]
    kernel = ps.create_kernel(A(V.center, sum(cells)))
    return Call(kernel, {"fine": np.zeros((8, 6)), "v": np.zeros((4, 3))})


@case
def gather():
    table = ps.Field.create_generic("table", 1, field_type=ps.FieldType.CUSTOM)
    which = ps.fields("which: int64[2D]")
    kernel = ps.create_kernel(A(V.center, table.absolute_access((which.center,), ())))
    arrays = {"table": np.zeros(5), "v": np.zeros((3, 3)), "which": np.eye(3, dtype=np.int64)}
    return Call(kernel, arrays)


@case
def packing():
    packed = ps.Field.create_generic("packed", 1, field_type=ps.FieldType.BUFFER)
    kernel = ps.create_kernel(
        A(packed.center, U.center), iteration_slice=ps.make_slice[1:5:2, 1:-1]
    )
    return Call(kernel, {"packed": np.zeros(11), "u": np.zeros((7, 6))})


@case(option=["openmp", "blocked", "vectorised", "all"])
def optimised(option):
    config = ps.CreateKernelConfig()
    config.cpu.openmp.enable = option in ("openmp", "all")
    if option in ("blocked", "all"):
        config.cpu.loop_blocking = (2, 8)
    if option in ("vectorised", "all"):
        config.target = ps.Target.X86_SSE if machine() == "x86_64" else ps.Target.ARM_NEON
        config.cpu.vectorize.enable = config.cpu.vectorize.assume_inner_stride_one = True
    return plain(A(V.center, U[1, -1] + U[0, 1]), (5, 13), config=config)


@case(operation=["Add", "Max"])
def reduction(operation):
    total = ps.TypedSymbol("total", "float64")
    update = getattr(ps, f"{operation}ReductionAssignment")(total, U[1, 0])
    return Call(ps.create_kernel(update), {"total": np.zeros(2), "u": np.zeros((6, 5))})


@case(target=[ps.Target.CUDA, ps.Target.HIP])
def on_gpu(target):
    return plain(A(V.center, U[1, -1] + U[0, 1]), target=target)


def flow_call(graph, fields, shape):
    kernel = ps.create_kernel(ps.flow.tie(graph))
    return Call(kernel, {f.name: f.create_ndarray(np, shape, dtype=float) for f in fields}, rank=2)


@case
def flow_with_ghost_layers():
    f, g = (ps.grids.TensorField(name, 2, (2,), ghost_layers=n) for name, n in [("f", 2), ("g", 0)])

    @ps.flow.block
    def shift(let):
        let.store[g(1)] = f[-2, 1](0) + f(1)

    return flow_call(shift, (f, g), (4, 3))


@case(otherwise=[False, True])
def flow_cases(otherwise):
    f, g = (ps.grids.TensorField(name, 2, (2,)) for name in "fg")

    @ps.flow.cases
    def branches(cases):
        @cases.case(f(0) > 0)
        def positive(let):
            let.store[g(0)] = f(1) + f(0)

        if otherwise:

            @cases.case(sp.true)
            def negative(let):
                let.store[g(0)] = 2 * f(1) + f(0)

    return flow_call(branches, (f, g), (3, 3))


PATTERNS = [("pull", Timestep.BOTH), ("push", Timestep.BOTH)] + [
    (pattern, step)
    for pattern in ("aa", "esotwist", "esopull", "esopush")
    for step in (Timestep.EVEN, Timestep.ODD)
]


@case(pattern=[("D2Q9", *each) for each in PATTERNS] + [("D3Q19", *PATTERNS[i]) for i in (0, 3)])
def streaming(name, pattern, step):
    stencil = LBStencil(name)
    shape = (5, 4, 3)[: stencil.D]
    (a, src), (b, dst) = (laid_out(n, shape, (stencil.Q,), "fzyx") for n in ("src", "dst"))
    in_place = pattern not in ("pull", "push")
    rule = create_lb_update_rule(
        lbm_config=LBMConfig(
            stencil, relaxation_rate=1.3, streaming_pattern=pattern, timestep=step
        ),
        lbm_optimisation=LBMOptimisation(symbolic_field=src, symbolic_temporary_field=dst),
    )
    arrays = {"src": a} if in_place else {"src": a, "dst": b}
    return Call(ps.create_kernel(rule, ghost_layers=1), arrays, rank=stencil.D)


BOUNDARIES = {
    "NoSlip": lambda method: boundaries.NoSlip(),
    "NoSlipWithForce": lambda method: boundaries.NoSlip(calculate_force_on_boundary=True),
    "UBB": lambda method: boundaries.UBB((0.1, 0.2)),
    "FixedDensity": lambda method: boundaries.FixedDensity(1.1),
    "FreeSlip": lambda method: boundaries.FreeSlip(method.stencil),
    "FreeSlipWithNormal": lambda method: boundaries.FreeSlip(method.stencil, (-1, 0)),
    "NeumannByCopy": lambda method: boundaries.NeumannByCopy(),
    "StreamInConstant": lambda method: boundaries.StreamInConstant(0.3),
    "Bouzidi": lambda method: boundaries.NoSlipLinearBouzidi(),
    "Quadratic": lambda method: boundaries.QuadraticBounceBack(1.3),
    "SimpleOutflow": lambda method: boundaries.SimpleExtrapolationOutflow((1, 0), method.stencil),
    "Outflow": lambda method: boundaries.ExtrapolationOutflow((1, 0), method),
}


@case(kind=[(name, *PATTERNS[0]) for name in BOUNDARIES] + [("NoSlip", *p) for p in PATTERNS[1:]])
def boundary(name, pattern, step):
    """The kernel of a wall at the face x+."""
    stencil = LBStencil("D2Q9")
    method = create_lb_method(LBMConfig(stencil, Method.SRT, relaxation_rate=1.3))
    condition = BOUNDARIES[name](method)
    array, pdfs = laid_out("pdfs", (5, 5), (9,), "fzyx")
    flags = np.ones((5, 5), np.uint32)
    flags[-1] = 2
    links = create_boundary_index_array(flags, stencil, 2, 1, condition)
    links = links.astype(np.dtype([(m, links.dtype[m]) for m in links.dtype.names], align=True))
    for member in set(links.dtype.names) - {"x", "y", "dir"}:
        links[member] = 0
    if name == "FreeSlip":
        links["wnx"] = -1
        mirrored = [(-stencil[each][0], stencil[each][1]) for each in links["dir"]]
        links["ref_dir"] = [stencil.index(each) for each in mirrored]
    listed = ps.Field.create_generic("links", 1, links.dtype, field_type=ps.FieldType.INDEXED)
    kernel = create_lattice_boltzmann_boundary_kernel(
        pdfs, listed, method, condition, step, pattern
    )
    arrays = {"links": links, "pdfs": array}
    if name == "NoSlipWithForce":
        arrays["force_vector"] = np.zeros(
            len(links), np.dtype([("F_0", "f8"), ("F_1", "f8")], True)
        )
    return Call(kernel, arrays, rank=2, noise=(0.1, 0.9))


def compensated_sum(total, lost):
    """Adds `tiny` to `total`, and keeps in `lost` what rounding drops. Fast math loses that."""
    tiny, term, before, after, gained = sp.symbols("tiny term before after gained")
    return [
        ps.Assignment(before, total.center),
        ps.Assignment(term, tiny + lost.center),
        ps.Assignment(after, before + term),
        ps.Assignment(gained, after - before),
        ps.Assignment(lost.center, term - gained),
        ps.Assignment(total.center, after),
    ]
