"""The page, opened from a file in Chromium and used with the mouse and the keyboard."""

import gc
import re
import shutil
from dataclasses import replace

import pytest
from support import sketches
from support.sketches import allocate, fill, gather, host, stencil

from graphdh.exporters import viewer
from graphdh.exporters.viewer import review
from graphdh.ir import ops
from graphdh.ir.errors import GraphdhError
from graphdh.ir.program import Program


def without_exchange():
    u, v = host("u"), host("v")
    kernel = stencil("smooth", u, v, site=ops.Site("fault.py", 7, "dh.run_kernel(smooth)"))
    return Program(
        (*allocate(u, v), fill(u), fill(v), ops.Loop(9, (kernel, ops.Swap(u, v))), gather(u))
    )


PROGRAMS = {
    "gpu": sketches.naive_gpu,
    "nested": sketches.with_output,
    "fault": without_exchange,
    "long": lambda: sketches.distinct(1200),
    "odd": lambda: replace(sketches.all_odd(), title="</title><i>{{data}}"),
    "empty": Program,
}


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page(viewport={"width": 1400, "height": 900})


@pytest.fixture
def visit(tab, tmp_path_factory):
    """Opens a program's page. The test fails if it throws, logs or asks for anything else."""
    complaints = []

    def complain(event):
        if not getattr(event, "url", "").startswith("file:"):
            complaints.append(event)

    def opened(name):
        file = tmp_path_factory.getbasetemp() / f"viewer-{name}.html"
        if not file.exists():
            file.write_text(viewer.export(PROGRAMS.get(name, sketches.heat)()), encoding="utf-8")
        tab.goto(file.as_uri())
        return tab

    for event in ("pageerror", "console", "request"):
        tab.on(event, complain)
    yield opened
    for event in ("pageerror", "console", "request"):
        tab.remove_listener(event, complain)
    assert not complaints


def card(page, title, pane="recorded"):
    return page.locator(f"#{pane}").get_by_role("button", name=title, exact=True).first


def cards(page, which=""):
    found = page.locator(f"#recorded .card{which}:visible")
    return set(found.evaluate_all("cards => cards.map(card => card.ariaLabel)"))


def place(page):
    return card(page, "diffuse").locator("text").first.bounding_box()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def heading(page):
    return page.locator("#details h2").inner_text()


def test_an_op_shows_its_line_formula_stencil_footprint_bytes_and_time(visit):
    page = visit("gpu")
    card(page, "diffuse").click()
    details = page.locator("#details").inner_text()
    for fact in (
        "port.py:30",
        "dh.run_kernel(diffuse)",
        "dst[0, 0] = (src[1, 0]",
        "256 B each, 12.8 kB in all",
        "2 µs each, 100 µs in all",
        "0.128 GB/s",
        "8 million cells/s",
        "reads u\n32 values, device\nin [0:6, 0:6]",
        "writes u_next\n16 values, device\nin [1:5, 1:5]",
    ):
        assert fact in details
    assert page.locator(".stencil").first.locator("td").all_inner_texts() == [
        *("", "r", ""),
        *("r", "r", "r"),
        *("", "r", ""),
    ]


def test_an_array_is_followed_through_swaps_and_transfers(visit):
    page = visit("gpu")
    card(page, "u").click()
    assert cards(page, ".dim") == {
        f"{what} conductivity".strip() for what in ("", "fill", "upload", "download")
    }
    assert "download u_next" in page.locator("#details").inner_text()
    press(page, "Escape")
    assert not cards(page, ".dim")
    card(page, "allocate").get_by_text("conductivity").click()
    assert "upload u" in cards(page, ".dim") and "diffuse" not in cards(page, ".dim")


def test_dragging_pans_and_the_wheel_zooms_about_the_pointer(visit):
    page = visit("gpu")
    before = place(page)
    x, y = round(before["x"] + 5), round(before["y"] + 5)
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 80, y - 50, steps=3)
    page.mouse.up()
    assert place(page)["x"] == pytest.approx(before["x"] + 80, abs=0.5)
    assert not cards(page, ".selected")
    page.mouse.wheel(0, -350)
    page.wait_for_function("() => new Promise(requestAnimationFrame)")
    after = place(page)
    assert after["width"] == pytest.approx(2 * before["width"], rel=0.02)
    assert after["x"] == pytest.approx(x + 80 - 10, abs=2)


def test_keys_pan_zoom_and_fit(visit):
    page = visit("gpu")
    press(page, "0")
    before = place(page)
    press(page, "ArrowLeft")
    assert place(page)["x"] == pytest.approx(before["x"] + 60, abs=0.5)
    press(page, "+")
    assert place(page)["width"] > 1.2 * before["width"]
    press(page, "0")
    assert place(page) == before


def test_search_lights_up_matches_and_enter_opens_the_first(visit):
    page = visit("gpu")
    press(page, "/")
    page.keyboard.type("ALL_TO_CPU next")
    assert cards(page, ":not(.dim)") == {"download u_next"}
    press(page, "Enter")
    assert heading(page) == "download u_next"


def test_loops_fold_and_unfold_one_inside_another(visit):
    page = visit("nested")
    everything, low = cards(page), card(page, "gather_array u").bounding_box()
    card(page, "Loop × 100").click()
    assert everything - cards(page) == {"exchange u", "diffuse", "swap u, u_next"}
    assert card(page, "gather_array u").bounding_box()["y"] < low["y"] - 100
    card(page, "Loop × 20").click()
    assert cards(page) == {"allocate", "fill u", "fill u_next"}
    assert "4 ops, folded" in card(page, "Loop × 20").text_content()
    press(page, "Enter")
    assert "gather_array u" in cards(page) and "diffuse" not in cards(page)
    press(page, "F")
    assert (cards(page), card(page, "gather_array u").bounding_box()) == (everything, low)


def test_a_finding_is_marked_listed_and_not_hidden_by_folding(visit):
    page = visit("fault")
    assert cards(page, ".faulty") == {"smooth"}
    press(page, "F")
    assert page.locator(".cover .badge.error").is_visible()
    page.locator("#overview").get_by_text("error: stale-ghost").click()
    assert cards(page, ".selected") == {"smooth"}
    assert "help: " in page.locator("#details").inner_text()


def test_a_note_marks_only_its_own_op_of_a_line(visit):
    page = visit("gpu")
    page.locator("#overview").get_by_text("upload of 'conductivity'").click()
    assert cards(page, ".selected") == {"upload conductivity"}


def test_recorded_and_optimised_stand_side_by_side_with_their_totals(visit):
    page = visit("gpu")
    page.get_by_role("button", name="Side by side").click()
    assert re.search(r"downloads\s+150\s+2\b", page.locator(".totals").inner_text())
    assert card(page, "download conductivity").is_visible()
    assert not card(page, "download conductivity", "optimised").count()
    card(page, "diffuse", "optimised").click()
    assert heading(page) == "diffuse" and not cards(page, ".selected")


def test_the_recorded_and_the_optimised_schedule_have_their_own_view(visit):
    page = visit("gpu")
    assert not page.locator("#schedule").is_visible()
    press(page, "4")
    assert page.locator("#schedule").get_by_role("img", name="Gantt chart").count() == 2


def test_the_keyboard_alone_reaches_ops_arrays_and_findings(visit):
    page = visit("fault")
    press(page, "n")
    assert heading(page) == "smooth"
    press(page, "j")
    assert heading(page) == "swap u, v"
    press(page, "k", "a", "a")
    assert heading(page) == "v"
    card(page, "allocate").focus()
    press(page, "Tab", "Enter")
    assert heading(page) == "fill u"
    press(page, "?")
    assert page.get_by_role("dialog").is_visible()


CONTRASTS = """() => {
    const light = (colour) => {
        const [r, g, b] = colour.match(/[\\d.]+/g).map((c) => ((c / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    return [...document.querySelectorAll("#recorded .card text")].map((text) => {
        const pair = [text, text.closest(".card").firstElementChild];
        const [a, b] = pair.map((each) => light(getComputedStyle(each).fill));
        return [Math.max(a / b, b / a), b];
    });
}"""


@pytest.mark.parametrize("name", ["gpu", "fault"])
def test_text_is_legible_in_light_and_in_dark(visit, name):
    page = visit(name)
    light = page.evaluate(CONTRASTS)
    press(page, "t")
    dark = page.evaluate(CONTRASTS)
    assert min(contrast for contrast, _ in light + dark) >= 4.5
    assert dark[0][1] < 0.1 < 0.9 < light[0][1]


def test_the_theme_follows_the_system(visit, tab):
    tab.emulate_media(color_scheme="dark")
    theme = visit("fault").locator("html").get_attribute("data-theme")
    tab.emulate_media(color_scheme="light")
    assert theme == "dark"


def test_every_op_of_a_long_program_can_be_opened(visit):
    page = visit("long")
    folds = [title for title in cards(page) if title.endswith("folded")]
    card(page, max(folds)).dispatch_event("click")
    page.locator("#details .more").click()
    assert page.locator("#details li").count() == int(max(folds).split()[0])
    page.locator("#search").fill("step(477) kernel")
    press(page, "Enter")
    assert heading(page) == "k477"
    assert cards(page, ".selected") <= set(folds) and cards(page, ".selected")
    assert "first 1,000 of 1,200 ops" in page.locator("#schedule").text_content()


def test_odd_names_stay_text(visit):
    page = visit("odd")
    assert page.title() == page.locator("h1").inner_text() == "</title><i>{{data}}"
    assert set(page.locator("#overview .chip").all_inner_texts()) >= set(sketches.ODD_NAMES)
    for name in sketches.ODD_NAMES:
        card(page, f"exchange {name}").dispatch_event("click")
        assert heading(page) == f"exchange {name}"


def test_an_empty_program_survives_every_key(visit):
    page = visit("empty")
    press(page, *"jkanfF+-0t4132")
    assert "nothing to remove" in page.locator("#optimised").inner_text()


def test_a_part_that_is_refused_says_why_and_the_rest_works(visit, monkeypatch):
    def refuse(program, changes):
        raise GraphdhError("too many swap periods")

    monkeypatch.setattr(review, "check", refuse)
    page = visit("refused")
    assert "too many swap periods" in page.locator("#overview").inner_text()
    assert "diffuse" in cards(page)


def test_the_page_is_the_same_when_another_process_checks_and_optimises(monkeypatch):
    alone = viewer.export(sketches.naive_gpu())
    monkeypatch.setattr(review, "MIN_OPS_FOR_A_PROCESS", 0)
    monkeypatch.delattr(review, "check")
    assert viewer.export(sketches.naive_gpu()) == alone
    assert gc.isenabled()


def test_the_page_is_made_even_if_the_other_process_fails(monkeypatch):
    monkeypatch.setattr(review, "MIN_OPS_FOR_A_PROCESS", 0)
    monkeypatch.setattr(review.sys, "executable", shutil.which("false"))
    with review.reviewing(without_exchange()) as under_way:
        assert not isinstance(under_way.optimised(), str)
        assert [finding.code for finding in under_way.findings().errors] == ["stale-ghost"]
