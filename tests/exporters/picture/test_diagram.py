from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import sketches
from support.random_sketches import PROGRAMS
from support.sketches import GRID, allocate, buffer_for, exchange, fill, gather, host, stencil

from graphdh.exporters.picture.captions import Caption
from graphdh.exporters.picture.diagram import Section, diagram_of
from graphdh.ir import ops
from graphdh.ir.program import Program, walk
from graphdh.ir.resolve import resolve

U, V = host("u"), host("v")


def outline(program):
    drawing = diagram_of(program)

    def said(part):
        if isinstance(part, Section):
            return {part.title: list(map(said, part.parts))}
        return " | ".join(drawing.captions[c].title for c in part)

    return list(map(said, drawing.whole.parts))


def arrows(program):
    drawing = diagram_of(program)
    title = {card: caption.title for card, caption in drawing.captions.items()}
    return {
        f"{title[link.tail]} {'->' if link.loop is None else '=>'} {title[link.head]}"
        for link in drawing.links
    }


def test_set_up_the_loop_once_and_output_follow_each_other():
    assert outline(sketches.heat(200)) == [
        {"Set-up": ["allocate", "fill u | fill u_next"]},
        {"Loop × 200": ["u", "exchange u", "diffuse", "swap u, u_next"]},
        {"Output": ["gather_array u"]},
    ]


def test_an_array_is_one_line_through_the_swap_and_round_the_loop():
    assert arrows(sketches.heat()) == {
        "fill u -> u",
        "u -> exchange u",
        "exchange u -> diffuse",
        "diffuse -> swap u, u_next",
        "swap u, u_next => u",
        "swap u, u_next -> gather_array u",
    }


def test_ghost_cells_that_are_first_read_in_the_second_step_go_through_the_swap():
    step = (stencil("k", U, V), ops.Swap(U, V))
    program = Program((*allocate(U, V), fill(U), fill(V), ops.Loop(9, step)))
    assert "fill v -> swap u, v" in arrows(program)


def test_three_arrays_rotate_through_both_swaps():
    w = host("w")
    step = stencil("k", U, w), ops.Swap(U, V), ops.Swap(V, w)
    assert arrows(Program((*allocate(U, V, w), ops.Loop(9, step)))) == {
        "u -> k",
        "k -> swap v, w",
        "swap v, w => v",
        "v -> swap u, v",
        "swap u, v => u",
    }


def test_arrays_of_two_handlings_are_told_apart():
    other = replace(U, handling=1)
    program = Program((*allocate(U, other), fill(U), gather(other)))
    lines = {c.title: c.lines for c in diagram_of(program).captions.values()}
    assert "1st data handling" in lines["fill u"][0]
    assert "2nd data handling" in lines["gather_array u"][0]


def test_among_many_loops_the_busiest_is_not_folded():
    steps = [(exchange(U), stencil(f"k{n}", U, U)) for n in range(99)]
    loops = [ops.Loop(900 if n == 50 else 2, step) for n, step in enumerate(steps)]
    assert {"Loop × 900": ["u", "exchange u", "k50"]} in outline(Program((*allocate(U), *loops)))


def test_a_loop_in_a_loop_is_drawn_in_it():
    inner = {"Loop × 100": ["u", "exchange u", "diffuse", "swap u, u_next"]}
    assert outline(sketches.with_output())[1] == {"Loop × 20": [inner, "gather_array u"]}


def test_a_resolved_program_is_told_in_the_scripts_names():
    assert outline(resolve(sketches.heat(10))) == outline(sketches.heat(10))


def test_a_peeled_step_is_not_called_output():
    assert "Last steps and output" in outline(resolve(sketches.heat(11)))[2]


def test_a_kernel_bound_before_the_swaps_is_not_drawn_as_following_them():
    step = (stencil("k", buffer_for(U), buffer_for(V)), ops.Swap(U, V))
    program = Program((*allocate(U, V), fill(U), ops.Loop(9, step)))
    assert arrows(program) == {"fill u -> k"}


def test_two_swaps_with_only_bookkeeping_between_them_keep_their_order():
    between = ops.View(U, GRID.cells, held=True), ops.View(V, GRID.cells, held=True)
    body = (*allocate(U, V), fill(U), ops.Swap(U, V), *between, ops.Swap(V, U), gather(U))
    assert outline(Program(body))[1:] == ["fill u", "swap u, v", "swap v, u", "gather_array u"]


def test_a_value_that_a_rebinding_renames_is_not_led_through_a_swap():
    body = (*allocate(U, V), fill(U), ops.Swap(U, V), ops.Bind(V, buffer_for(U)), gather(V))
    assert arrows(Program(body)) == {"fill u -> gather_array v"}


def test_transfers_say_their_way_and_bytes():
    lines = {c.title: c.lines for c in diagram_of(sketches.naive_gpu()).captions.values()}
    assert lines["upload u"] == ("host → device · 288 B", "port.py:28")
    assert lines["diffuse"] == ("device · 16 cells · 256 B", "port.py:30")


def test_under_mpi_the_picture_names_the_rank_and_its_peers():
    copies = tuple(replace(copy, peer=1 + n % 2) for n, copy in enumerate(GRID.mirrors))
    drawing = diagram_of(Program((*allocate(U), ops.Exchange(U, copies)), ranks=(Program(),) * 2))
    assert drawing.notes[0].startswith("rank 0 of 3 · ")
    assert Caption("exchange u", ("160 B · ranks 1, 2",)) in drawing.captions.values()


def test_bookkeeping_shares_a_card_and_breaks_no_line():
    kept = ops.View(U, GRID.cells, held=True)
    views = ops.Loop(40, (ops.View(U, GRID.cells),))
    body = (*allocate(U), views, kept, ops.Exchange(U, ()), kept, gather(U))
    assert outline(Program(body)) == [
        "allocate | bookkeeping",
        "script accesses u",
        "gather_array u",
    ]
    assert arrows(Program(body)) == {"script accesses u -> gather_array u"}


def test_swaps_that_only_prepare_a_time_loop_get_no_frame():
    drawing = diagram_of(Program((*allocate(U, V), ops.Loop(2, (ops.Swap(U, V),)), fill(U))))
    assert Caption("bookkeeping", ("2 swaps",)) in drawing.captions.values()
    assert not list(drawing.whole.sections())


def test_a_long_program_is_folded_and_says_so():
    drawing = diagram_of(sketches.distinct(1000))
    hidden = sum(len(card.ops) for card in drawing.captions if card.kind == "fold")
    assert len(drawing.captions) <= 160
    assert drawing.notes[-1] == f"Too long to draw whole: {hidden} of its 1,000 ops are folded."


def test_a_short_loop_stays_whole_between_long_stretches():
    long = sketches.distinct(400).body
    assert {"Loop × 10": ["u", "exchange u", "diffuse", "swap u, u_next"]} in outline(
        Program(long + sketches.heat().body + long[16:])
    )


@settings(max_examples=60)
@given(PROGRAMS, st.sampled_from([1, 5, 12, 160]))
def test_every_op_is_on_one_card_and_only_carried_arrows_lead_up(program, max_cards):
    drawing = diagram_of(program, max_cards=max_cards)
    drawn = sorted(index for card in drawing.captions for index in card.ops)
    assert drawn == list(range(len(list(walk(program.body)))))
    assert sum(bool(card.ops) for card in drawing.captions) <= max_cards
    row = {card: number for number, cards in enumerate(drawing.whole.rows()) for card in cards}
    for link in drawing.links:
        assert (row[link.tail] < row[link.head]) == (link.loop is None)


@pytest.mark.parametrize("body", [(), tuple(allocate(U))])
def test_a_program_that_does_nothing_has_a_sketch(body):
    assert diagram_of(Program(body)).notes == ("0 kernel calls",)
