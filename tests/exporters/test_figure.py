"""Choosing what a picture or a listing shows."""

import re
import runpy
from xml.etree import ElementTree

import pytest
from support import sketches
from support.command import ROOT
from support.simulations import Counting
from support.sketches import allocate, fill, host

import graphdh
from graphdh.cli import main
from graphdh.exporters import mermaid, text
from graphdh.exporters.figure import Figure
from graphdh.exporters.picture import export_dot, export_svg
from graphdh.exporters.picture.diagram import diagram_of
from graphdh.ir import ops
from graphdh.ir.program import Program, walk

SVG = "{http://www.w3.org/2000/svg}"


def titles(program, **figure):
    return [each.title for each in diagram_of(program, Figure(**figure)).captions.values()]


def arrows(program, **figure):
    drawing = diagram_of(program, Figure(**figure))
    return {(drawing.captions[a.tail].title, drawing.captions[a.head].title) for a in drawing.links}


@pytest.fixture(scope="module")
def multigrid():
    simulate = runpy.run_path(str(ROOT / "examples" / "programs" / "multigrid.py"))["simulate"]
    with graphdh.trace() as recorded:
        simulate()
    return recorded.graph().program


@pytest.fixture(scope="module")
def sweep():
    with graphdh.trace() as recorded:
        for size in range(4, 12):
            sim = Counting(shape=(size, size))
            for step in range(20):
                sim.step()
                if step % 5 == 0:
                    sim.dh.max("u")
    return recorded.graph().program


def test_a_multigrid_fits_a_page_with_every_op_on_a_card(multigrid):
    drawing = diagram_of(multigrid)
    assert sorted(op for card in drawing.captions for op in card.ops) == list(
        range(len(list(walk(multigrid.body))))
    )
    assert all(card.kind != "fold" for card in drawing.captions)
    assert titles(multigrid).count("jacobi") == 1
    boxes = [section.title for section in drawing.whole.sections()]
    assert boxes.count("Multigrid.smooth()") == 1 and "Loop × 8" in boxes
    page = ElementTree.fromstring(export_svg(multigrid))
    assert int(page.get("width")[:-2]) <= 1400 and int(page.get("height")[:-2]) <= 2000


def test_values_pass_to_deeper_levels_through_the_recursive_call(multigrid):
    assert {("residual", "restrict"), ("restrict", "Multigrid.cycle()")} <= arrows(multigrid)


def test_the_listing_and_mermaid_have_the_pictures_structure(multigrid):
    listing = text.export(multigrid, Figure(lines=False))
    assert listing.count("kernel jacobi") == mermaid.export(multigrid).count("<b>jacobi") == 1
    assert "Multigrid.smooth(), 32 calls [4 grids, 64×64 to 8×8], as above" in listing
    assert "~" not in listing + export_dot(multigrid)


def test_a_card_has_its_chain_of_callers_as_a_tooltip(multigrid):
    tips = [tip.text for tip in ElementTree.fromstring(export_svg(multigrid)).iter(f"{SVG}title")]
    (tip,) = (each for each in tips if "self.jacobi" in each)
    functions = re.findall(r"multigrid.py:\d+ in (\S+):", tip)
    assert functions == ["simulate", "Multigrid.cycle", "Multigrid.smooth"]


def test_a_sweep_is_drawn_once_with_its_count(sweep):
    outer, *inner = diagram_of(sweep).whole.sections()
    assert (outer.title, outer.lines[0]) == ("Loop × 8", "8 grids, 11×11 to 4×4")
    assert [each.title for each in inner][-2:] == ["Loop × 20", "Counting.step()"]


def test_the_step_of_a_sweep_is_that_of_its_runs(sweep):
    drawing = diagram_of(sweep, Figure("step"))
    assert [part.title for part in drawing.whole.parts] == ["Loop × 20"]
    assert [(c.title, c.mark) for c in drawing.captions.values()][-1] == ("max u", "every 5 steps")


def test_the_step_of_a_multigrid_is_its_cycle(multigrid):
    assert [part.title for part in diagram_of(multigrid, Figure("step")).whole.parts] == [
        "Loop × 8"
    ]


def test_the_step_names_what_it_reads_from_before():
    assert ("conductivity", "diffuse") in arrows(sketches.naive_gpu(), view="step", hide=("*load",))


def test_a_program_without_a_loop_has_no_step_and_says_so():
    program = Program((*allocate(host("u")), fill(host("u"))))
    assert "No loop calls a kernel" in diagram_of(program, Figure("step")).notes[-1]


@pytest.mark.parametrize(
    ("pattern", "gone"),
    [
        ("diff*", {"diffuse"}),
        ("swap", {"swap u, u_next"}),
        ("upload u", {"upload u"}),
        ("script", {"script accesses u", "gather_array u"}),
        ("cond*", {"conductivity", *(f"{v} conductivity" for v in ("fill", "upload", "download"))}),
    ],
)
def test_a_pattern_hides_kernels_kinds_titles_and_arrays(pattern, gone):
    program = sketches.naive_gpu()
    assert set(titles(program)) - set(titles(program, hide=(pattern,))) >= gone
    assert f"Not shown: {pattern}" in diagram_of(program, Figure(hide=(pattern,))).notes


def test_a_pattern_hides_a_function_with_all_that_it_calls(multigrid):
    assert "jacobi" not in titles(multigrid, hide=("smooth",))


def test_values_flow_on_past_a_hidden_op():
    assert ("u", "diffuse") in arrows(sketches.heat(), hide=("exchange",))


@pytest.mark.parametrize("export", [export_svg, mermaid.export, text.export])
def test_without_lines_no_part_names_the_script(sweep, export):
    assert "test_figure.py" in export(sweep)
    assert ".py" not in export(sweep, Figure(lines=False))


def test_a_shortened_list_of_arrays_cuts_no_name():
    names = [host(f"concentration_of_species_{number}") for number in range(9)]
    reads = tuple(ops.Effect.exact(name, sketches.GRID.inner) for name in names)
    program = Program((*allocate(*names), ops.HostCall("save_all", reads)))
    listed = ", ".join(name.array for name in names[:3])
    assert titles(program)[-1] == f"save_all {listed} and 6 more"


def test_a_write_in_one_step_does_not_hide_the_way_that_the_others_take():
    sim = Counting(shape=(4, 4))
    for step in range(9):
        sim.step()
        if step == 4:
            sim.dh.fill("u", 1.0)
    assert ("swap u, v", "u") in arrows(sim.dh.graph().program)


def test_a_write_through_a_kept_array_stands_before_the_kernel_that_reads_it():
    sim = Counting(shape=(4, 4), check=True)
    kept = sim.dh.cpu_arrays["u"]
    for step in range(9):
        kept[...] = step + 1
        sim.dh.run_kernel(sim.kernel, gain=1.0)
        sim.dh.max("v")
    *_, written, kernel, _ = diagram_of(sim.dh.graph().program, Figure("step")).captions.values()
    assert (written.title, kernel.lines[0].split(" ·")[0]) == ("script writes u", "16 cells")


def test_a_finding_is_marked_on_its_op_and_listed():
    program = sketches.two_levels((1, 0))
    (error,) = graphdh.Graph(program).check().errors
    drawing = diagram_of(program, Figure(findings=[error]))
    marked = {drawing.captions[c].title: drawing.marks.on(c) for c in drawing.captions}
    assert [mark.text for mark in marked["smooth"]] == [f"error 1: {error.code}"]
    assert "2nd data handling" in " ".join(line.text for line in drawing.marks.lines)
    assert f"error 1: {error.code}" in mermaid.export(program, Figure(findings=[error])).replace(
        "#58;", ":"
    )


def test_of_two_calls_of_a_function_the_one_with_an_error_is_drawn():
    sim = Counting(shape=(4, 4), check=True)

    def advance(steps, exchanges):
        for _ in range(steps):
            if exchanges:
                sim.exchange()
            sim.dh.run_kernel(sim.kernel, gain=1.0)
            sim.dh.swap("u", "v")

    advance(50, True)
    advance(2, False)
    graph = sim.dh.graph()
    drawing = diagram_of(graph.program, Figure(findings=graph.check().errors))
    marked = [
        card for card in drawing.captions if any(not m.is_cause for m in drawing.marks.on(card))
    ]
    assert [card.kind for card in marked] == ["kernel"]


@pytest.fixture
def trace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graphdh.Graph(sketches.naive_gpu()).export("run.json")
    return "run.json"


def test_the_command_and_the_method_take_the_same_choices(trace, tmp_path):
    flags = "--view step --hide upload --hide download --no-lines"
    assert main(["export", trace, "-o", "a.txt", *flags.split()]) == 0
    graphdh.load(trace).export("b.txt", view="step", hide=["upload", "download"], lines=False)
    assert (tmp_path / "a.txt").read_text() == (tmp_path / "b.txt").read_text()
    assert (tmp_path / "a.txt").read_text().splitlines() == [
        "# Not shown: upload, download",
        "loop 50:",
        "  exchange u.d (160 B)",
        "  kernel diffuse u.d, conductivity.d -> u_next.d",
        "  swap u.d, u_next.d",
    ]


def test_a_pattern_that_fits_nothing_is_pointed_out_and_the_file_is_written(trace, capsys):
    assert main(["export", trace, "-o", "a.txt", "--hide", "uplaod"]) == 0
    assert "nothing fits --hide 'uplaod'" in capsys.readouterr().err
    with pytest.warns(UserWarning, match="'uplaod'"):
        graphdh.load(trace).export("b.txt", hide="uplaod")


def test_choices_that_no_output_would_follow_are_refused(trace, capsys, tmp_path):
    assert main(["export", trace, "-o", "a.csv", "--view", "step"]) == 2
    assert "need a picture or a listing" in capsys.readouterr().err
    with pytest.raises(graphdh.GraphdhError, match="no view 'loop': use run or step"):
        graphdh.load(trace).export("a.svg", view="loop")
    assert [path.name for path in tmp_path.iterdir()] == [trace]


def test_a_checked_run_marks_its_findings_in_the_picture(tmp_path):
    script = ROOT / "examples" / "faults" / "forgot_exchange.py"
    assert main(["run", "--check", "-o", str(tmp_path / "a.svg"), str(script)]) == 1
    assert "error 1: stale" in (tmp_path / "a.svg").read_text().replace("&#160;", " ")
