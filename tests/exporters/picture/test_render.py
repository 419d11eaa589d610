import os
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pygraphviz
import pytest
from hypothesis import given, settings
from support import sketches
from support.random_sketches import PROGRAMS

from graphdh.exporters.picture import export_dot, export_pdf, export_png, export_svg, render
from graphdh.exporters.picture.diagram import diagram_of
from graphdh.ir.program import Program

SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture(params=["the system's dot, if any", "pygraphviz"])
def renderer(request, monkeypatch):
    if request.param == "pygraphviz":
        monkeypatch.setenv("PATH", "")


def texts(svg):
    found = ElementTree.fromstring(svg).iter(f"{SVG}text")
    return [text.text.replace("\xa0", " ").strip() for text in found]


def test_the_dot_file_is_read_by_graphviz():
    graph = pygraphviz.AGraph(string=export_dot(sketches.heat()))
    graph.layout("dot")
    assert len(graph.get_subgraph("cluster_whole").get_subgraph("cluster_loop0")) == 4


def test_the_svg_has_sections_bytes_and_a_legend_of_what_it_shows(renderer):
    shown = set(texts(export_svg(sketches.naive_gpu())))
    assert shown >= {"Set-up", "Loop × 50", "Output", "host → device · 288 B"}
    assert shown >= {"device kernel", "transfer"} and "host kernel" not in shown


def test_sections_have_one_width(renderer):
    box = boxes(export_svg(sketches.naive_gpu()))
    assert len({(box[n][0][0], box[n][1][0]) for n in ("stretch0", "loop0", "stretch2")}) == 1


def boxes(svg):
    """The bounds of each card and section, by id."""
    found = {}
    for group in ElementTree.fromstring(svg).iter(f"{SVG}g"):
        if re.match("card|loop|stretch", group.get("id")):
            shape = next(each for each in group if each.tag != f"{SVG}title")
            outline = shape.get("d") or shape.get("points")
            points = np.array(re.findall(r"(-?[\d.]+),(-?[\d.]+)", outline), float)
            found[group.get("id")] = points.min(axis=0), points.max(axis=0)
    return found


@settings(max_examples=15)
@given(PROGRAMS)
def test_a_frame_holds_its_own_cards_and_touches_no_other(program):
    diagram = diagram_of(program)
    box = boxes(render.rendered(diagram, "svg"))
    for section in diagram.whole.sections():
        low, high = box[diagram.ids[section]]
        for card in diagram.captions:
            its_low, its_high = box[diagram.ids[card]]
            if any(card in row for row in section.rows()):
                assert all(low < its_low) and all(its_high < high)
            else:
                assert its_high[1] < low[1] or high[1] < its_low[1]


def test_png_and_pdf_are_drawn_and_undated(renderer):
    assert export_png(sketches.heat()).startswith(b"\x89PNG")
    pdf = export_pdf(sketches.heat())
    assert pdf.startswith(b"%PDF") and b"CreationDate" not in pdf


def test_a_machine_without_fonts_gets_letters_all_the_same(monkeypatch, tmp_path):
    (tmp_path / "fonts.conf").write_text("<fontconfig/>")
    monkeypatch.setenv("FONTCONFIG_FILE", str(tmp_path / "fonts.conf"))
    monkeypatch.setenv("PATH", "")
    assert b"/FontName" in export_pdf(sketches.heat())


def test_odd_names_stay_text(renderer):
    shown = texts(export_svg(sketches.all_odd()))
    for name in sketches.ODD_NAMES:
        assert {name, f"exchange {name}"} <= set(shown)


def test_control_characters_are_spelt_out():
    assert "exchange a\\nb\\x00\\udc80" in texts(export_svg(sketches.odd("a\nb\0\udc80")))


def test_an_empty_program_is_drawn():
    assert "0 kernel calls" in texts(export_svg(Program()))


def test_the_picture_does_not_depend_on_the_hash_seed():
    script = (
        "from support.sketches import naive_gpu; from graphdh.exporters.picture import export_svg;"
        "print(ascii(export_svg(naive_gpu())))"
    )
    environment = {**os.environ, "PYTHONHASHSEED": "7", "PYTHONPATH": os.pathsep.join(sys.path)}
    other = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert other.strip() == ascii(export_svg(sketches.naive_gpu()))


def put_dot_on_path(folder, monkeypatch, script):
    (folder / "dot").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "dot").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


def test_pygraphviz_steps_in_for_a_broken_dot(tmp_path, monkeypatch):
    put_dot_on_path(tmp_path, monkeypatch, "exit 1")
    assert "diffuse" in texts(export_svg(sketches.heat()))


def test_a_layout_that_takes_too_long_is_given_up(tmp_path, monkeypatch):
    put_dot_on_path(tmp_path, monkeypatch, "exec sleep 30")
    monkeypatch.setattr(render, "TIME_LIMIT_SECONDS", 0.1)
    with pytest.raises(render.RenderError, match=r"dot took over 0\.1 s"):
        export_svg(sketches.heat())


def test_without_any_graphviz_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(render.RenderError, match="apt install graphviz"):
        export_svg(sketches.heat())
    assert "diffuse" in export_dot(sketches.heat())


@pytest.mark.skipif(not shutil.which("dot"), reason="needs the system's Graphviz")
def test_without_pygraphviz_the_systems_dot_draws(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    assert "diffuse" in texts(export_svg(sketches.heat()))
