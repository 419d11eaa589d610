import numpy as np
import pytest
from support.simulations import Heat
from support.sketches import GRID, allocate, exchange, fill, host, stencil

import graphdh
from graphdh.cli import main
from graphdh.ir import budget, ops
from graphdh.ir.buffer import Buffer
from graphdh.ir.program import Program
from graphdh.ir.region import Region
from graphdh.testing import assert_clean

U, V = host("u"), host("v")


def every_other_cell(count):
    """Each fill makes the set of unwritten cells one band longer."""
    line = Buffer(0, "u", U.side, shape=(2 * count,))
    cells = (Region.box(range(1), range(at, at + 1)) for at in range(0, 2 * count, 2))
    fills = (fill(U, each, site=ops.Site("set_up.py", n)) for n, each in enumerate(cells))
    return graphdh.Graph(Program((ops.Allocate(U, line), *fills)))


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr(budget, "FREE", 0)
    monkeypatch.setattr(budget, "FOR_EACH_OP", 100)


@pytest.mark.usefixtures("small_budget")
def test_a_check_over_budget_says_that_it_did_not_look_and_always_at_the_same_line():
    assert not every_other_cell(10).check().over_budget
    note, again = (every_other_cell(400).check(["unseen"])[0] for _ in range(2))
    assert note.code == "unseen" and "no call was checked" in note.message
    assert note.file == "set_up.py" and note.line == again.line


@pytest.mark.usefixtures("small_budget")
def test_a_pass_over_budget_is_skipped_and_says_so():
    graph = every_other_cell(400)
    optimized = graph.optimize(["dead-kernels"])
    assert optimized == graph.optimize([])
    assert "pass 'dead-kernels' was skipped" in str(*optimized.skipped)
    entry, *_ = graph.report(check=False)["skipped"]
    assert "'dead-kernels'" in entry["reason"] and entry["file"] == "set_up.py"
    assert "skipped" not in every_other_cell(10).report(check=False)


def scattered_sources(one_by_one):
    heat, places = Heat(shape=(600, 2)), range(0, 600, 2)
    heat.dh.add_array("source")
    if one_by_one:
        for x in places:
            heat.dh.fill("source", 1.0, slice_obj=[x, 0])
    else:
        heat.dh.cpu_arrays["source"][np.add(places, 1), 1] = 1.0
    heat.run(4)


def test_no_way_of_checking_passes_a_run_that_is_over_budget(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(budget, "FREE", 10_000)
    monkeypatch.setattr(budget, "FOR_EACH_OP", 100)
    with graphdh.trace(check=True) as trace:
        scattered_sources(one_by_one=True)
    assert "no call was checked" in capsys.readouterr().err
    with pytest.raises(AssertionError, match="no call was checked"):
        assert_clean(trace, ignore=["unseen"])
    trace.graph().export(tmp_path / "run.json")
    assert main(["check", str(tmp_path / "run.json")]) == 2
    said = capsys.readouterr().out
    assert "no verdict" in said and "0 errors" not in said

    with graphdh.trace(check=True) as advised:
        scattered_sources(one_by_one=False)
    assert_clean(advised)


def test_errors_are_still_found_when_only_the_search_for_waste_is_over_budget(monkeypatch):
    monkeypatch.setattr("graphdh.ir.passes.pipeline.budget", lambda _: budget.budget(()))
    monkeypatch.setattr(budget, "FREE", 0)
    body = *allocate(U, V), fill(U, GRID.inner), stencil("step", U, V), exchange(V)
    findings = graphdh.Graph(Program(body)).check()
    assert len(findings.errors) == 1
    [note] = (finding for finding in findings if finding.code == "unseen")
    assert "redundant-exchanges" in note.message


@pytest.mark.usefixtures("small_budget")
def test_work_outside_a_budget_has_no_limit_even_after_one_ran_out():
    op = fill(U)
    with pytest.raises(budget.OverBudget), budget.budget([op]):
        budget.spend(op, 101)
    with budget.budget([op, op]):
        budget.spend(op, 101)
    budget.spend(op, 10**12)
