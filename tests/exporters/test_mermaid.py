"""Mermaid itself parses and draws the flowcharts, in Chromium."""

import os
from pathlib import Path

import pytest
from support import sketches

from graphdh.exporters.mermaid import export
from graphdh.ir.program import Program

INSTALLED = Path(__file__).parents[2] / ".ci/node/node_modules/mermaid/dist/mermaid.min.js"
MERMAID = Path(os.environ.get("GRAPHDH_MERMAID", INSTALLED))

pytestmark = pytest.mark.skipif(
    not MERMAID.exists(), reason="needs Mermaid: npm install --prefix .ci/node mermaid@11"
)

DRAW = """async (source) => {
    document.body.innerHTML = (await mermaid.render("chart", source)).svg;
    const texts = (selector) => [...document.querySelectorAll(selector)].map((e) => e.textContent);
    return {
        titles: texts(".node b"),
        downwards: [...document.querySelectorAll(".node b")]
            .sort((a, b) => a.getBoundingClientRect().top - b.getBoundingClientRect().top)
            .map((e) => e.textContent),
        sections: texts(".cluster-label"),
        labels: texts("g.edgeLabel").filter(Boolean),
        arrows: document.querySelectorAll(".flowchart-link[marker-end]").length,
    };
}"""


@pytest.fixture(scope="module")
def drawn(browser):
    page = browser.new_page()
    page.add_script_tag(path=MERMAID)
    return lambda program: page.evaluate(DRAW, export(program))


def test_the_flowchart_has_the_pictures_cards_sections_and_arrows(drawn):
    chart = drawn(sketches.heat(200))
    assert set(chart["titles"]) >= {"fill u", "exchange u", "diffuse", "gather_array u"}
    assert sorted(chart["sections"]) == ["Loop × 200", "Output", "Set-up"]
    assert sorted(chart["labels"]) == ["u_next"]
    assert chart["arrows"] == 6


def test_ops_run_from_top_to_bottom(drawn):
    story = ["upload u", "exchange u", "diffuse", "swap u, u_next", "download u", "gather_array u"]
    assert [title for title in drawn(sketches.naive_gpu())["downwards"] if title in story] == story


def test_odd_names_stay_text(drawn):
    assert set(drawn(sketches.all_odd())["titles"]) >= set(sketches.ODD_NAMES)


def test_a_long_program_is_folded_to_within_mermaids_limits(drawn):
    assert any(title.endswith("folded") for title in drawn(sketches.distinct(600))["titles"])


def test_an_empty_program_is_drawn(drawn):
    assert drawn(Program(title="nothing"))["titles"] == ["nothing"]
