import json
import pickle
from dataclasses import dataclass, replace
from functools import reduce

import pytest

from graphdh.ir.body import expressions as ex
from graphdh.ir.body import statements as st
from graphdh.ir.body.expressions import Operator, Type
from graphdh.ir.body.formula import formula
from graphdh.ir.body.tree import Array, Body, Sweep
from graphdh.ir.errors import InvalidProgram
from graphdh.ir.trace_file import decode_body, encode_body

REAL = Type.FLOAT64
X = ex.Counter(Type.INT64, 0)
U, V, W = (ex.Load(REAL, name, (X,)) for name in "uvw")
a, b = (ex.Local(REAL, name) for name in "ab")


def body(*statements):
    sweep = Sweep(X, *(ex.Constant(Type.INT64, n) for n in (0, 9, 1)))
    return Body(tuple(Array(name, REAL, 8, 1) for name in "uvw"), (sweep,), statements)


def plus(left, right):
    return ex.Binary(REAL, Operator.ADD, left, right)


def test_only_what_reaches_a_wanted_store_is_needed():
    declare_a, declare_b = st.Declare(a, U), st.Declare(b, ex.Undefined(REAL))
    branch = st.Branch(a, (st.Assign(b, U), st.Store(V, U)), (st.Assign(b, V),))
    statements = declare_a, declare_b, branch, st.Store(W, b)
    assert st.needed(statements) == statements
    assert st.needed(statements, {"w"}) == (declare_a, st.Branch(a, (st.Store(V, U),)))
    assert st.needed(statements, {"v", "w"}) == ()


@pytest.mark.parametrize(
    "copy", [lambda it: pickle.loads(pickle.dumps(it)), lambda it: decode_body(encode_body(it))]
)
def test_a_sum_of_thousands_of_terms_is_copied_and_compared_without_recursion(copy):
    long = body(st.Store(V, reduce(plus, [U] * 5000)))
    assert copy(long) == long != body(st.Store(V, reduce(plus, [U] * 4999 + [W])))


def test_the_sign_of_zero_and_infinity_survive_saving():
    values = [ex.Constant(REAL, value) for value in (0.0, -0.0, float("-inf"))]
    saved = decode_body(encode_body(body(*(st.Store(V, value) for value in values))))
    assert [repr(each.value.value) for each in saved.statements] == ["0.0", "-0.0", "-inf"]
    assert saved != replace(saved, statements=(saved.statements[0], *saved.statements[::2]))


def test_a_few_shared_expressions_cannot_stand_for_a_huge_body():
    document = json.loads(encode_body(body(st.Store(V, U))))
    for _ in range(40):
        last = len(document["expressions"]) - 1
        document["expressions"].append(["binary", "float64", "+", last, last])
    with pytest.raises(InvalidProgram, match=r"expressions\[\d+\].* past the limit"):
        decode_body(json.dumps(document).encode())


def test_a_visitor_refuses_a_node_that_it_does_not_know():
    @dataclass(frozen=True)
    class Stranger(ex.Value):
        pass

    with pytest.raises(AssertionError, match="Stranger"):
        formula(body(st.Store(V, Stranger(REAL))))
