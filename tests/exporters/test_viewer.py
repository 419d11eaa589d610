"""The page, opened from a file in Chromium and used with the mouse and the keyboard."""

import gc
import re
import shutil
from dataclasses import replace

import pytest
from support import sketches
from support.sketches import allocate, buffer_for, exchange, fill, gather, host, stencil

from graphdh.exporters import review, viewer
from graphdh.ir import ops
from graphdh.ir.errors import GraphdhError
from graphdh.ir.program import Program

LAPTOP = {"width": 1366, "height": 720}
SCRIPT = "simulation_of_the_second_attempt_final_v2.py"


def line(number, text="", **more):
    return ops.Site(SCRIPT, number, text, **more)


def without_exchange():
    """`smooth` reads stale ghost cells of what `heat` wrote, and the first exchange is needless."""
    u, v, w = map(host, "uvw")
    whole = ops.Construct(ops.Syntax.STATEMENT, 9, "dh.run_kernel(\n    smooth,\n    dt=dt)")
    caller = line(20, "advance()", function="main", caller=line(30, "main()"))
    site = line(9, "dh.run_kernel(", function="advance", inside=(whole,), caller=caller)
    step = (
        exchange(u, site=line(5, "sync()")),
        exchange(u, site=line(6, "sync()")),
        stencil("heat", u, w, site=line(7, "dh.run_kernel(heat)"), seconds=1e-6),
        stencil("smooth", w, v, site=site, seconds=3e-6),
        ops.Swap(u, v, site=line(12)),
    )
    body = (*allocate(u, v, w), *map(fill, (u, v, w)), ops.Loop(9, step), gather(u))
    return Program(body, title=SCRIPT)


def levels_in_a_loop():
    """The script loops over two handlings, so they share cards. Only the first is exchanged."""
    steps, levels = (ops.Construct(ops.Syntax.LOOP, at, "for _ in them") for at in (5, 6))
    *setup, loop = sketches.two_levels([1, 0]).body
    step = (
        replace(op, site=line(op.site.line + 5, inside=(steps, levels)[: op.site.line - 1]))
        for op in loop.body
    )
    return Program((*setup, replace(loop, body=tuple(step))))


def time_loop():
    """As lbmpy's: two steps on bound buffers, with one kernel whose fields are named like them."""
    src, dst = host("src"), host("dst")
    there, back = buffer_for(src), buffer_for(dst)
    first, second = stencil("stream", there, back), stencil("stream", back, there)
    long = tuple(f"xi_{n} = src[0, 0]*{n}" for n in range(30)) + first.kernel.formula
    first, second = (replace(op, kernel=replace(op.kernel, formula=long)) for op in (first, second))
    loop = ops.Loop(5, (exchange(there), first, exchange(back), second), steps=2)
    return Program((*allocate(src, dst), fill(src), fill(dst), loop, gather(src)))


def two_results():
    """One arrow carries both of the arrays that `split` writes."""
    a, b, c, d = map(host, "abcd")
    split, join = stencil("split", a, b), stencil("join", b, d)
    inner = sketches.GRID.inner
    writes, reads = ops.Effect.exact(c, write=inner), ops.Effect.exact(c, inner)
    split = replace(split, arguments=(*split.arguments, ops.Argument("c", writes)))
    join = replace(join, arguments=(*join.arguments, ops.Argument("c", reads)))
    return Program((*allocate(a, b, c, d), fill(a), split, join, gather(d)))


PROGRAMS = {
    "gpu": sketches.naive_gpu,
    "nested": sketches.with_output,
    "fault": without_exchange,
    "warning": without_exchange,
    "levels": lambda: sketches.two_levels([2, 0]),
    "shared cards": levels_in_a_loop,
    "time loop": time_loop,
    "two results": two_results,
    "long": lambda: sketches.distinct(1200),
    "odd": lambda: replace(sketches.all_odd(), title="</title><i>{{data}}"),
    "empty": Program,
}


@pytest.fixture(scope="module")
def tab(browser):
    page = browser.new_page(viewport=LAPTOP)
    page.set_default_timeout(120_000)  # a busy machine may stall the browser
    return page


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
    if tab.url.startswith("file:"):
        tab.evaluate("localStorage.clear()")
    tab.set_viewport_size(LAPTOP)
    assert not complaints


def card(page, title, pane="recorded"):
    return page.locator(f'#{pane} [aria-label="{title}"]').first


def cards(page, which="", pane="recorded"):
    found = page.locator(f"#{pane} .card{which}")
    return found.evaluate_all("cards => cards.map(card => card.ariaLabel)")


def badges(page, pane="recorded"):
    return page.locator(f"#{pane} .badge:not(.note)").all_text_contents()


def rows(page):
    return page.locator("#list .row").all_inner_texts()


def text(page, selector):
    return page.locator(selector).first.inner_text()


def heading(page):
    return text(page, "#details h2")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def search(page, query):
    page.locator("#search").fill(query)


def resize(page, width, height):
    page.set_viewport_size({"width": width, "height": height})
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def in_sight(element):
    """Whether all of it is inside the picture or the panel that scrolls it."""
    return element.evaluate(
        """element => {
            const port = element.closest(".port, #details");
            const [a, b] = [element, port].map(each => each.getBoundingClientRect());
            return a.left >= b.left && a.right <= b.right && a.top >= b.top && a.bottom <= b.bottom;
        }"""
    )


def selection_in_sight(page, pane="recorded"):
    return in_sight(page.locator(f"#{pane} .card.selected"))


def text_height(page):
    return page.locator("#recorded .card text").first.bounding_box()["height"]


def focused(page):
    return page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.innerText")


# An op's details


def test_an_op_shows_its_line_formula_stencil_footprint_bytes_and_time(visit):
    page = visit("gpu")
    card(page, "diffuse").click()
    details = text(page, "#details")
    for fact in (
        "port.py:30",
        "dh.run_kernel(diffuse)",
        "u_next[0, 0] = (u[1, 0]",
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


def test_a_formula_names_the_arrays_of_its_call_and_stands_whole_in_sight(visit):
    page = visit("time loop")
    search(page, "stream")
    press(page, "Enter")
    assert "dst[0, 0] = (src[1, 0] + src[-1, 0]" in text(page, ".formula")
    press(page, "n")
    assert "src[0, 0] = (dst[1, 0] + dst[-1, 0]" in text(page, ".formula")
    assert page.locator(".stencil b").all_inner_texts() == ["dst", "src"]
    assert in_sight(page.locator(".formula"))
    page.locator(".formula .more").click()
    assert page.locator(".formula div").count() == 31


def test_an_op_shows_its_whole_statement_and_its_callers(visit):
    page = visit("fault")
    card(page, "smooth").click()
    assert text(page, ".source code") == "dh.run_kernel(\n    smooth,\n    dt=dt)"
    assert text(page, ".source summary") == "called from main (line 20) ← line 30"
    page.locator(".source summary").click()
    assert page.locator(".source details code").all_inner_texts() == ["advance()", "main()"]


def test_a_long_script_name_wraps_no_row_and_leaves_the_line_number(visit):
    page = visit("fault")
    search(page, "kernel")
    assert page.locator("#list .row").first.bounding_box()["height"] < 50
    assert re.fullmatch(r"simulation_.*…\w*\.py:7", text(page, "#list .aside"))


# Findings and changes


def test_an_error_marks_and_opens_only_the_faulty_op_where_handlings_share_a_line(visit):
    page = visit("levels")
    assert cards(page, ".error") == ["smooth"]
    press(page, "e")
    faulty = page.locator("#details .chip").all_inner_texts()
    assert "error: stale-ghost" in text(page, "#details")
    search(page, "smooth")
    press(page, "Enter")
    assert "stale-ghost" not in text(page, "#details")
    assert page.locator("#details .chip").all_inner_texts() != faulty
    press(page, "n")
    assert page.locator("#details .chip").all_inner_texts() == faulty


def test_a_card_of_several_handlings_says_which_is_faulty_and_opens_that_one(visit):
    page = visit("shared cards")
    assert (cards(page).count("smooth"), badges(page)) == (1, ["error on 2nd data handling"])
    card(page, "smooth").click()
    assert "2nd data handling" in text(page, "#details > .faint")
    page.locator("#details select").select_option(index=0)
    assert "1st data handling" in text(page, "#details > .faint")
    assert not page.locator("#details .explanation.error").count()


def test_a_change_opens_only_the_op_that_it_changes_and_says_what_becomes_of_it(visit):
    page = visit("levels")
    page.get_by_role("button", name="Changes").click()
    assert badges(page)[-3:] == ["made smaller", "removed", "error"]
    page.locator("#list .row", has_text="runs 9 times instead of 18").click()
    assert heading(page) == "exchange u" and cards(page, ".selected") == ["exchange u"]
    press(page, "2")
    assert "The optimiser removes this op." in text(page, "#details")


def test_an_error_leads_to_the_op_that_caused_it_and_back(visit):
    page = visit("fault")
    assert badges(page) == ["cause", "error"]
    press(page, "n")
    assert (heading(page), cards(page, ".selected")) == ("smooth", ["smooth"])
    assert "help: " in text(page, ".explanation")
    page.locator(".explanation .row", has_text="caused by").click()
    assert (heading(page), text(page, ".source code")) == ("heat", "dh.run_kernel(heat)")
    page.locator(".explanation .row", has_text="shows at").click()
    assert heading(page) == "smooth"


def test_an_error_stays_marked_in_the_optimised_picture_and_on_a_folded_loop(visit):
    page = visit("fault")
    press(page, "2")
    assert set(cards(page, ".error", "optimised")) == {"smooth"}
    assert "still has 1 error" in text(page, "#optimised .banner")
    press(page, "1", "F")
    assert len(cards(page, ".folded.error")) == 1
    press(page, "e")
    assert cards(page, ".selected") == ["smooth"]


def test_a_warning_has_its_own_mark(visit, monkeypatch):
    (error,) = review.check(without_exchange()).errors
    monkeypatch.setattr(review, "check", lambda *_, **__: [replace(error, severity="warning")])
    page = visit("warning")
    assert (cards(page, ".warning"), cards(page, ".error")) == (["smooth"], [])
    assert badges(page) == ["cause", "warning"]
    assert rows(page)[0].startswith("warning: stale-ghost")


def test_a_note_marks_only_its_own_op_of_a_line(visit):
    page = visit("gpu")
    page.get_by_role("button", name="Findings").click()
    page.locator("#list").get_by_text("upload of 'conductivity'").click()
    assert heading(page) == "upload conductivity"


# Time


def test_kernels_are_ranked_by_time_and_cards_show_their_share(visit):
    page = visit("fault")
    page.get_by_role("button", name="Time", exact=True).click()
    assert [row.partition("\n")[0] for row in rows(page)] == ["75%smooth", "25%heat"]
    assert "75% of the time" in card(page, "smooth").text_content()
    press(page, "p")
    assert cards(page, ".selected") == ["heat"]


def test_a_bar_of_either_schedule_opens_its_op(visit):
    page = visit("gpu")
    assert not page.locator("#schedule").is_visible()
    press(page, "4")
    for program in ("recorded", "optimised"):
        bars = page.locator(f"[data-program={program}] rect[data-op]")
        bars.filter(has_text="diffuse").last.click()
        assert heading(page) == "diffuse"
        press(page, "Escape")
    press(page, "b", "1")
    assert cards(page, ".selected") == ["diffuse"] and selection_in_sight(page)


# Arrays and searches


def test_an_array_is_followed_through_swaps_and_transfers(visit):
    page = visit("gpu")
    card(page, "u").click()
    dimmed = cards(page, ".dim")
    assert "fill conductivity" in dimmed and all("conductivity" in title for title in dimmed)
    assert any(row.startswith("download u_next") for row in rows(page))
    press(page, "Escape")
    assert not cards(page, ".dim")
    card(page, "allocate").get_by_text("conductivity").click()
    assert "exchange u" in cards(page, ".dim") and "diffuse" not in cards(page, ".dim")


def test_each_name_on_an_arrow_follows_its_own_array(visit):
    page = visit("two results")
    for name in "bc":
        page.locator("#recorded .label").get_by_text(name, exact=True).click()
        assert (heading(page), text(page, "#caption")) == (name, f"Path of {name}")


def test_a_list_stays_through_clicks_and_has_next_previous_and_back(visit):
    page = visit("gpu")
    search(page, "download")
    found = rows(page)
    page.locator("#list .row").first.click()
    for name, expected in (("Next", "u_next"), ("Next", "conductivity"), ("Previous", "u_next")):
        page.get_by_role("button", name=name, exact=True).click()
        assert heading(page) == f"download {expected}"
    card(page, "diffuse").click()
    assert rows(page) == found
    page.locator("#details .chip").first.click()
    path = rows(page)
    page.locator("#list .row").last.click()
    assert rows(page) == path != found
    press(page, "b", "b")
    assert (heading(page), rows(page)) == ("diffuse", found)
    assert page.locator("#search").input_value() == "download"


def test_search_lights_up_its_matches_and_rows_name_their_arrays_and_size(visit):
    page = visit("gpu")
    press(page, "/")
    page.keyboard.type("RUN_KERNEL diff")
    assert cards(page, ":not(.dim)") == ["diffuse"] and in_sight(card(page, "diffuse"))
    (row,) = rows(page)
    assert "u, conductivity → u_next · 4×4 · device · 50 times" in row


def test_searching_for_an_array_finds_the_array(visit):
    page = visit("gpu")
    search(page, "u")
    assert [row.split()[0] for row in rows(page)] == ["u", "u_next"]
    press(page, "Enter")
    assert heading(page) == "u"
    page.locator("#details .row", has_text="diffuse").click()
    assert (heading(page), text(page, "#caption")) == ("diffuse", "Path of u")


def test_views_and_dragging_keep_the_selection_the_search_and_the_changes(visit):
    page = visit("gpu")
    press(page, "3")
    assert re.search(r"downloads\s+150\s+2\b", text(page, ".totals"))
    changes = rows(page)
    search(page, "diffuse")
    press(page, "Enter")
    for key, panes in (("2", ["optimised"]), ("1", ["recorded"]), ("3", ["recorded", "optimised"])):
        press(page, key)
        assert heading(page) == "diffuse" and rows(page)[0].startswith("diffuse")
        assert all(selection_in_sight(page, pane) for pane in panes)
    press(page, "Escape", "Escape", "n", "1", "3")
    selected = heading(page)
    box = page.locator("#optimised .port").bounding_box()
    drag(page, box["x"] + 200, box["y"] + 200, 0, -40)
    assert (heading(page), rows(page)) == (selected, changes)


# Moving about


def drag(page, x, y, right, down):
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + right, y + down, steps=3)
    page.mouse.up()


def test_dragging_and_keys_pan_and_the_wheel_with_ctrl_zooms_about_the_pointer(visit):
    page = visit("gpu")
    title = card(page, "fill u_next").locator("text").first
    before = title.bounding_box()
    x, y = round(before["x"] + 5), round(before["y"] + 5)
    drag(page, x, y, 0, -50)
    press(page, "ArrowDown")
    assert title.bounding_box()["y"] == pytest.approx(before["y"] - 110, abs=1)
    assert not cards(page, ".selected")
    page.mouse.move(x, y - 110)
    page.keyboard.down("Control")
    page.mouse.wheel(0, -350)
    page.keyboard.up("Control")
    page.wait_for_function("() => new Promise(requestAnimationFrame)")
    after = title.bounding_box()
    assert after["width"] == pytest.approx(2 * before["width"], rel=0.03)
    assert after["y"] == pytest.approx(y - 110 - 10, abs=3)


def test_a_page_opens_legibly_and_a_selection_makes_it_so_again(visit):
    page = visit("long")
    assert text_height(page) >= 12
    press(page, "0")
    assert text_height(page) < 6
    press(page, "k")
    assert text_height(page) >= 12 and selection_in_sight(page)


def test_folding_zooming_and_resizing_keep_the_selection_in_sight(visit):
    page = visit("gpu")
    card(page, "diffuse").click()
    for keys in ("+++++", "f", "f", "F", "F", "3", "1", "-----"):
        press(page, *keys)
        assert selection_in_sight(page), keys
    resize(page, 420, 760)
    assert selection_in_sight(page)
    assert page.evaluate("document.documentElement.scrollWidth") == 420
    page.get_by_role("button", name="Arrays").click()
    page.locator("#list .row", has_text="conductivity").click()
    assert heading(page) == "conductivity"


def test_loops_fold_and_unfold_one_inside_another(visit):
    page = visit("nested")
    everything = cards(page)
    outer, inner = page.locator("#recorded .handle.loop").all()
    inner.click()
    assert {"exchange u", "diffuse"}.isdisjoint(cards(page)) and "gather_array u" in cards(page)
    outer.click()
    assert "4 ops, folded" in page.locator("#recorded .folded").text_content()
    press(page, "Enter")
    assert "gather_array u" in cards(page) and "diffuse" not in cards(page)
    page.get_by_role("button", name="Unfold all").click()
    assert cards(page) == everything


def test_a_long_program_unfolds_to_any_op_by_clicks_by_search_and_along_an_array(visit):
    page = visit("long")
    assert len(cards(page)) < 200
    while "k591" not in cards(page):
        page.locator("#recorded .folded").last.click()
    assert "k477" not in cards(page)
    search(page, "step(477) kernel")
    press(page, "Enter")
    assert cards(page, ".selected") == ["k477"] and selection_in_sight(page)
    press(page, "F", "a")
    assert any(title.startswith("k") for title in cards(page, ":not(.dim, .folded)"))
    press(page, "p")
    assert cards(page, ".selected") == [heading(page)]
    assert "first 1,000 of 1,200 ops" in page.locator("#schedule").text_content()


OVERLAPS = """() => {
    const boxes = [...document.querySelectorAll("#recorded :is(.card, .label) > rect:first-child")];
    const edges = boxes.map(box => box.getBoundingClientRect());
    const meet = (a, b) =>
        a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    return edges.flatMap((a, at) => edges.slice(0, at).filter(b => meet(a, b))).length;
}"""


@pytest.mark.parametrize("name", ["gpu", "long"])
def test_no_card_or_label_covers_another(visit, name):
    assert visit(name).evaluate(OVERLAPS) == 0


# The keyboard


def test_tab_goes_from_the_search_to_its_results_and_on_to_details_that_scroll(visit):
    page = visit("gpu")
    press(page, "/")
    page.keyboard.type("load")
    press(page, "Tab")
    assert focused(page) == rows(page)[0]
    press(page, "ArrowDown", "Enter", "Tab", "PageDown")
    assert heading(page) == "upload u_next" and focused(page) == "Details"
    assert page.evaluate("document.querySelector('#details').scrollTop") > 0


def test_keys_go_through_the_ops_in_the_order_of_the_program(visit):
    page = visit("fault")
    card(page, "heat").focus()
    press(page, "Tab")
    while focused(page) != "smooth":  # past the titles of the functions around it
        assert "advance" in focused(page) or "main" in focused(page)
        press(page, "Tab")
    press(page, "Enter", "j")
    assert heading(page) == focused(page) == "swap u, v"
    press(page, "k", "a", "a")
    assert heading(page) == "v"
    press(page, "?")
    assert page.get_by_role("dialog").is_visible()


# The page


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


def test_the_theme_follows_the_system_until_one_is_chosen(visit, tab):
    tab.emulate_media(color_scheme="dark")
    themes = [visit("empty").locator("html").get_attribute("data-theme")]
    press(tab, "t")
    tab.reload()
    themes.append(tab.locator("html").get_attribute("data-theme"))
    tab.emulate_media(color_scheme="light")
    assert themes == ["dark", "light"]


def test_odd_names_stay_text(visit):
    page = visit("odd")
    assert page.title() == text(page, "h1") == "</title><i>{{data}}"
    page.get_by_role("button", name="Arrays").click()
    assert set(page.locator("#list .title").all_inner_texts()) >= set(sketches.ODD_NAMES)
    for name in sketches.ODD_NAMES:
        search(page, name)
        press(page, "Enter", "n")
        assert heading(page) == name and f"= ({name}[1, 0]" in text(page, ".formula")


def test_an_empty_program_survives_every_key(visit):
    page = visit("empty")
    press(page, *"jknpbealdfF+-0t4132", "Escape", "PageDown")
    assert "nothing to remove" in text(page, "#optimised")


def test_a_part_that_is_refused_says_why_and_the_rest_works(visit, monkeypatch):
    def refuse(program, changes):
        raise GraphdhError("too many swap periods")

    monkeypatch.setattr(review, "check", refuse)
    page = visit("refused")
    assert "too many swap periods" in page.locator("#list").inner_text()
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
