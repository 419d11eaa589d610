from dataclasses import replace
from xml.etree import ElementTree

import pytest
from support import sketches
from support.timetables import SLOW, device_heat

from graphdh.exporters import gantt
from graphdh.exporters.picture import style
from graphdh.ir import ops
from graphdh.ir.program import Program
from graphdh.ir.schedule import timetable

SVG = "{http://www.w3.org/2000/svg}"


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter(SVG + "text")]


def test_each_bar_lies_on_its_lane_at_its_time():
    table = timetable(device_heat(2), model=SLOW, split=False)
    root = ElementTree.fromstring(gantt.chart(table))
    bars = [rect for rect in root.iter(SVG + "rect") if len(rect)]
    rows = {text.text: float(text.get("y")) for text in root.iter(SVG + "text")}
    assert len(bars) == len(table.placements)
    left = float(bars[0].get("x"))
    scale = (float(bars[-1].get("x")) - left) / table.placements[-1].start
    for bar, each in zip(bars, table.placements, strict=True):
        x, y, width, height = (float(bar.get(name)) for name in ("x", "y", "width", "height"))
        assert bar[0].text.startswith(each.name)
        assert x == pytest.approx(left + scale * each.start, abs=0.1)
        assert width == pytest.approx(scale * (each.end - each.start), abs=1)
        assert y < rows[str(each.lane)] < y + height


def test_a_long_run_gets_named_bars_for_a_few_steps_and_says_what_it_covers():
    said = texts(gantt.export(device_heat(10**6)))
    assert 2 <= said.count("diffuse") <= 8
    assert "a window of the run · modelled times" in said
    assert any("of 2,000,005 ops" in text and "estimated at 10 s" in text for text in said)
    assert any(text.startswith("Costs: machine model (host 2 µs + 20 GB/s") for text in said)


@pytest.mark.parametrize("name", ['</text><script>"&', "a\\b{c}\n\x00\ud800", "=温度"], ids=ascii)
def test_names_stay_text(name):
    program = device_heat(1, u=name, kernel=name, site=ops.Site(name, 1))
    root = ElementTree.fromstring(gantt.export(replace(program, title=name)).encode())
    assert {element.tag.removeprefix(SVG) for element in root.iter()} == {
        "svg",
        "rect",
        "text",
        "path",
        "title",
    }
    assert any(title.text.startswith(name[:3]) for title in root.iter(SVG + "title"))


def test_a_page_can_hold_and_recolour_it():
    palette = {value for value in vars(style).values() if isinstance(value, str)} | {"none", None}
    for element in ElementTree.fromstring(gantt.export(device_heat(20, naive=True))).iter():
        assert {element.get("fill"), element.get("stroke")} <= palette
        assert not {"id", "style", "class"} & element.attrib.keys()


@pytest.mark.parametrize("views", [0, 1, 40])
def test_a_program_that_takes_no_time_is_drawn(views):
    u = sketches.host("u")
    body = (*sketches.allocate(u), *[ops.View(u, sketches.GRID.cells)] * views)
    assert "0 s" in texts(gantt.export(Program(body)))


def test_thousands_of_ops_without_a_loop_make_a_small_file():
    svg = gantt.export(sketches.distinct(2000))
    assert "Covers the whole run, 1,992 ops." in texts(svg)
    assert len(svg) < 100_000
