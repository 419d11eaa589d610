"""The scripts in examples/, unmodified."""

import re
import runpy
import sys
from pathlib import Path

import pytest

import graphdh
from graphdh.ir.totals import counts

EXAMPLES = Path(__file__).parents[3] / "examples"
FAULTS = [each for each in sorted(EXAMPLES.glob("faults/*.py")) if "# finding:" in each.read_text()]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # faults compute with garbage


@pytest.fixture
def record(monkeypatch, device):
    def record(script, *arguments):
        if script.stem.startswith(("patch_", "lattice_")):
            pytest.importorskip("lbmpy.lattice", reason="needs pystencils and lbmpy 2.1")
        monkeypatch.setattr(sys, "argv", [str(script), *arguments])
        monkeypatch.syspath_prepend(script.parent)
        try:
            with graphdh.trace(check=True, simulate_gpu=device.simulated) as trace:
                runpy.run_path(str(script), run_name="__main__")
        finally:
            sys.modules.pop("common", None)  # it reads the arguments on import
        return trace.graph()

    return record


@pytest.mark.parametrize("script", FAULTS, ids=lambda script: script.stem)
def test_a_fault_gives_its_marked_finding_alone_and_its_fix_gives_none(script, record):
    lines = enumerate(script.read_text().splitlines(), 1)
    marks = [(n, re.search(r"# finding: (\S+) (\S+)", line)) for n, line in lines]
    expected = [(*mark.groups(), str(script), n) for n, mark in marks if mark]

    if script.stem == "view_across_swap" and sys.version_info < (3, 12):
        pytest.skip("only the line watcher tells which line writes a kept array")
    found = record(script).check().at_least("warning")
    assert [(e.code, e.file, e.line) for e in found] == [(c, *at) for c, _, *at in expected]
    for finding, (_, arrays, *_) in zip(found, expected, strict=True):
        assert arrays == "*" or finding.array in arrays.split("|")
    assert not record(script, "--fixed").check().at_least("warning")


def totals(graph):
    assert not graph.check().at_least("warning")
    return counts(graph.program.body), counts(graph.optimize().program.body)


def test_a_naive_port_keeps_four_of_its_302_transfers(record):
    before, after = totals(record(EXAMPLES / "workloads" / "naive_gpu.py"))
    assert before["uploads"] + before["downloads"] == 302
    assert (after["uploads"], after["downloads"]) == (2, 2)


def test_surplus_exchanges_shrink_from_300_to_102(record):
    before, after = totals(record(EXAMPLES / "workloads" / "surplus_exchanges.py"))
    assert (before["exchanges"], after["exchanges"]) == (300, 102)


def test_a_d3q19_exchange_shrinks_to_the_populations_that_stream_in(record):
    graph = record(EXAMPLES / "workloads" / "shear_layer.py", "--size=8", "--steps=1000")
    before, after = totals(graph)
    assert before["exchange_bytes"] >= 3.5 * after["exchange_bytes"]
    assert {note.code for note in graph.check()} == {"oversized-exchange"}


@pytest.mark.parametrize("name", ["patch_heat", "patch_poisson", "lattice_channel"])
def test_a_correct_program_on_patches_has_no_finding(name, record):
    graph = record(EXAMPLES / "workloads" / f"{name}.py", "--steps=30")
    assert list(graph.check()) == []


def test_slip_walls_and_cells_inside_an_obstacle_raise_no_alarm(record):
    assert not record(EXAMPLES / "workloads" / "free_slip.py").check().errors
