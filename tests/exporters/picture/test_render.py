import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import pygraphviz
import pytest
from support import sketches

from graphdh.exporters.picture import export_dot, export_pdf, export_png, export_svg, render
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
    assert len(graph.get_subgraph("cluster_whole").get_subgraph("cluster_loop0")) == 4


def test_the_svg_has_sections_bytes_and_a_legend_of_what_it_shows(renderer):
    shown = set(texts(export_svg(sketches.naive_gpu())))
    assert shown >= {"Set-up", "Loop × 50", "Output", "host → device · 288 B"}
    assert shown >= {"device kernel", "transfer"} and "host kernel" not in shown


def test_sections_have_one_width(renderer):
    groups = ElementTree.fromstring(export_svg(sketches.naive_gpu())).iter(f"{SVG}g")
    frames = [g.find(f".//{SVG}path") for g in groups if re.match("loop|stretch", g.get("id"))]
    sides = [[float(x) for x in re.findall(r"([\d.]+),", frame.get("d"))] for frame in frames]
    assert len(sides) == 3
    assert len({(min(xs), max(xs)) for xs in sides}) == 1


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
