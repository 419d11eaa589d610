"""Code that is printed from a kernel's body computes what pystencils' own code does."""

import ctypes
import subprocess
from functools import cache

import numpy as np
import pystencils as ps
import pytest
import sympy as sp
from pystencils.include import get_pystencils_include_path
from pystencils.sympyextensions import integer_functions as integers
from support.devices import hooked
from support.kernels import CASES, A, T, U, V, X, Y, plain

from graphdh.codegen.cpp.loops import loop_code
from graphdh.codegen.cpp.text import FOR_KERNELS, fixed
from graphdh.ir.kernel import Role

x, y = U[1, 0], U[0, -1]
s, _x, ctr = sp.symbols("s _x _start_0")
bits = integers.bitwise_xor(integers.bit_shift_left(X + 1, 2), integers.bitwise_and(Y - T, 3))
narrow = ps.fields("u, v: float32[2D]")


@ps.flow.cases
def chosen(cases):
    @cases.case(U.center > 0)
    def positive(let):
        let[_x] = U.center**2
        let.export[s] = 3 * _x

    @cases.case(sp.true)
    def negative(let):
        let[_x] = U.center - 1
        let.export[s] = _x / 2


@ps.flow.block(preds=[chosen])
def stored(let):
    let.store[V.center] = s


BODIES = {
    "functions": [
        A(s, sp.exp(x) * sp.atan2(x, y) - sp.Abs(y) ** 1.5 / sp.cosh(x) + sp.pi),
        A(V.center, sp.Max(s, sp.floor(3 * x), -sp.oo) - sp.Min(sp.tanh(y), sp.sqrt(x**2 + 1))),
    ],
    "integers": [
        A(V.center, ps.tcast(bits - integers.int_rem(sp.Max(X, 3) * sp.Abs(Y - 2), 5), "float64"))
    ],
    "conditions": [
        A(
            V.center,
            sp.Piecewise((x, (x > 0) & ((y < 0) | ~sp.Eq(X, 2))), (-y, y > 0.5), (-2, True)),
        )
    ],
    "signs": [A(s, -x), A(V.center, -(s - (y - 2)) / (-3 * (x / (2 + y**2))))],
    "awkward names": [A(_x, 2 * x), A(ctr, _x + sp.Symbol("_y")), A(V.center, ctr * _x)],
    "branches": ps.flow.tie(stored),
    "single precision": [A(narrow[1].center, sp.sin(narrow[0][1, 0]) * 0.1)],
}
SAMPLES = [
    *("variable_shape-9", "fixed_shape-3-zyxf", "typed-uint8", "tensor", "strided_slice"),
    *("symbolic_offset", "recurrence", "guarded_edge", "random_numbers", "pointer_arithmetic"),
    *("gather", "packing", "boundary-Outflow-pull-BOTH"),
]
RECOVERED = ["functions", "conditions", "fixed_shape-2-fzyx", "tensor"]


def make(name):
    if name in CASES:
        return CASES[name]()
    dtype = "float32" if name == "single precision" else "float64"
    return plain(BODIES[name], scalars={"t": 7, "_y": 0.25}, default_dtype=dtype)


def traced(name):
    with hooked():
        return make(name)


def calling(call, launch, source, code, name):
    """An exported function that takes the addresses of the call's arrays."""
    ranges = launch.space or [range(launch.visits)]

    def value(parameter):
        array = call.arrays.get(parameter.argument)
        match parameter.role:
            case Role.DATA:
                return f"graphdh::Address{{arrays[{list(call.arrays).index(parameter.argument)}]}}"
            case Role.SHAPE:
                return (*array.shape, 1)[parameter.axis]
            case Role.STRIDE:
                return (*array.strides, 0)[parameter.axis] // array.itemsize
            case Role.SCALAR:
                return call.scalars[parameter.argument]
            case Role.ORDER:
                return "order"
        return getattr(ranges[parameter.axis], parameter.role)

    return f"""namespace {name}_code {{\n{code}\n}}
extern "C" void {name}(char **arrays, const int32_t *order) {{
    {name}_code::{source.function}({", ".join(str(value(p)) for p in source.parameters)});
}}"""


def built(calls, folder):
    """A library with the functions stock0, printed0, stock1, ..."""
    includes, functions = {"<cmath>"}, []
    for number, call in enumerate(calls):
        launch = call.launch()
        stock, printed = launch.kernel.source, launch.kernel.host_source
        assert printed.code is None
        includes |= {*stock.headers, *printed.headers}
        code = loop_code(launch.kernel.body, printed, independent=False)
        functions.append(calling(call, launch, stock, stock.code, f"stock{number}"))
        functions.append(calling(call, launch, printed, code, f"printed{number}"))
    text = "\n".join(
        [*(f"#include {each}" for each in includes), *map(fixed, FOR_KERNELS), *functions]
    )
    flags = ["-std=c++17", "-shared", "-fPIC", "-I", get_pystencils_include_path(), "-xc++", "-"]
    subprocess.run(["g++", *flags, "-o", folder / "both.so"], input=text, text=True, check=True)
    return ctypes.CDLL(str(folder / "both.so"))


def assert_same_results(library, number, call):
    random, results = np.random.default_rng(0), []
    for name, array in call.arrays.items():
        for plane in [array[member] for member in array.dtype.names or ()] or [array]:
            if plane.dtype.kind == "f" or name in call.noisy:
                plane[...] = random.uniform(
                    *call.noise if plane.dtype.kind == "f" else (0, 200), plane.shape
                )
    order = np.arange(1000, dtype=np.int32)
    for kind in ("stock", "printed"):
        arrays = [array.copy(order="K") for array in call.arrays.values()]
        pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
        getattr(library, f"{kind}{number}")(pointers, ctypes.c_void_p(order.ctypes.data))
        results.append(arrays)
    assert any(
        (new != old).any() for new, old in zip(results[0], call.arrays.values(), strict=True)
    )
    for stock, printed in zip(*results, strict=True):
        for member in stock.dtype.names or [...]:
            tolerance = 1e-6 if stock.dtype == np.float32 else 1e-14
            np.testing.assert_allclose(printed[member], stock[member], tolerance, tolerance)


@cache
def calls():
    return [*map(traced, [*BODIES, *SAMPLES]), *map(make, RECOVERED)]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return built(calls(), tmp_path_factory.mktemp("cells"))


NAMES = [*BODIES, *SAMPLES, *(f"{name}, from before the trace" for name in RECOVERED)]


@pytest.mark.parametrize("number", range(len(NAMES)), ids=NAMES)
def test_printed_loops_compute_what_pystencils_own_do(library, number):
    assert_same_results(library, number, calls()[number])
