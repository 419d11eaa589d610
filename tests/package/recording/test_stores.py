"""Statements that do the same give the same findings, however they are spelt."""

import linecache
import re
import sys
import textwrap

import pytest
from support.advice import run
from support.simulations import Heat

import graphdh
from graphdh.ir.ops import Stored, View, Within
from graphdh.ir.program import walk

# The host's copy holds zeros and the device's is ahead, so values cannot show a store of zeros.
RESET = """
dh, n, m, ix = grid(GPU), 10, 8, np.s_[:, :]
dh.fill("u", 0.0, ghost_layers=True)
{before}
dh.run_kernel(kernel(u.center, u.center + 1, GPU))
{reset}
dh.to_gpu("u")
dh.gather_array("u")
"""
WHOLE = [
    "U[...] = 0",
    "U[:] = 0",
    "U[0:, 0:] = 0",
    "U[:n, :m] = 0",
    "U[-n:, :][:, : m + 2] = 0",
    "U[ix] = 0",
    "U[ps.make_slice[:, :]] = 0",
    "U[slice(None), ::-1] = 0",
    "U.fill(0)",
    "np.copyto(U, 0)",
    "np.multiply(np.ones((n, m)), 0, out=U)",
    "dh.cpu_arrays.u[\n    ...\n] = (\n    0\n)",
    "a = U\na[...] = np.zeros_like(a)\ndel a",
    "a = U\nk = 4\na[:k] = 0\na[k : a.shape[0]] = 0",
    "a = U\nprint(end='')\na[:] = 0",
    "for block in dh.iterate():\n    block['u'][...] = 0",
    "def reset(rows):\n    a = U\n    a[:rows] = 0\nreset(n)",
]
PARTIAL = ["U[:4] = 0", "U[::2] = 0", "U[np.eye(n, m) > 0] = 0", "U[...] *= 2", "U[...] = 2 * U"]


def reset(statement, before="", **options):
    text = RESET.format(reset=statement, before=before)
    return run(re.sub(r"\bU\b", 'dh.cpu_arrays["u"]', text), **options)


def last_store(recorded):
    views = [op for op, _ in walk(recorded.graph.program.body) if isinstance(op, View)]
    return next((op.stored for op in views[:0:-1] if op.stored is not Stored.UNKNOWN), None)


def doubts(recorded):
    return [
        each.code for each in recorded.findings if each.code == "unseen" or each.severity == "error"
    ]


@pytest.mark.parametrize("statement", WHOLE)
def test_each_way_to_store_everything_is_known_as_that(statement):
    recorded = reset(statement)
    assert (last_store(recorded), doubts(recorded)) == (Stored.ALL, [])


@pytest.mark.parametrize("statement", ["kept[...] = 0", "kept[0:, :m] = 0", "np.copyto(kept, 0)"])
def test_a_store_through_a_view_kept_from_earlier_is_found(statement):
    recorded = reset(statement, before="kept = U")
    assert (last_store(recorded), doubts(recorded)) == (Stored.ALL, [])


@pytest.mark.parametrize(
    "statement",
    ["U[1:-1, 1:-1] = 0", "for block in dh.iterate(ghost_layers=False):\n    block['u'].fill(0)"],
)
def test_the_inner_cells_are_the_same_by_slice_and_by_block(statement):
    recorded = reset(statement)
    assert (last_store(recorded), doubts(recorded)) == (Stored.INNER, [])


@pytest.mark.parametrize("statement", PARTIAL)
def test_a_store_that_leaves_old_values_is_not_taken_for_one_of_everything(statement):
    recorded = reset(statement)
    assert (last_store(recorded), doubts(recorded)) == (Stored.SOME, ["unseen"])


def test_a_store_into_another_array_on_the_same_line_does_not_count():
    assert doubts(reset("np.zeros((n, m))[...] = U")) == ["unseen"]


def test_no_source_is_needed(monkeypatch):
    monkeypatch.setattr(linecache, "getline", lambda *_: "")
    assert doubts(reset("U[...] = 0")) == []


def test_no_code_of_the_scripts_runs_to_find_an_index():
    before = textwrap.dedent("""
        class Sizes:
            asked = 0
            @property
            def rows(self):
                self.asked += 1
                return n
        sizes = Sizes()""")
    recorded = reset("U[: sizes.rows] = 0\nresult = sizes.asked", before)
    assert recorded.result == 1 and not recorded.findings.errors


def test_reading_a_functions_variables_keeps_none_of_its_views_alive():
    function = "def reset(rows):\n    a = U\n    U[:rows] = 0\n    del a\n"
    recorded = reset(function + "    for _ in range(5): dh.to_gpu('u')\nreset(n)")
    assert "held view" not in str(recorded.graph)


def test_a_method_is_known_under_any_name():
    recorded = reset("send = dh.all_to_gpu\nsend()")
    within = {op.site.within for op, _ in walk(recorded.graph.program.body)}
    assert within == {Within.NOTHING, Within.ALL_TRANSFERS}


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs sys.monitoring")
def test_a_write_through_a_kept_array_is_attributed_to_its_line():
    def kick(array):
        array[1, 1:4] += 1.0

    heat = Heat(graphdh.create_data_handling, check=True)
    kept = heat.dh.cpu_arrays["u"]
    for step in range(8):
        heat.exchange()
        if step == 4:
            kick(kept)
        heat.dh.run_kernel(heat.diffuse, rate=0.1)
        heat.dh.swap("u", "v")
    heat.dh.max("u")
    (error,) = heat.dh.graph().check().errors
    assert f"written at test_stores.py:{kick.__code__.co_firstlineno + 1} " in error.cause
