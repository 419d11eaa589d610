"""How findings are merged, silenced and shown."""

from dataclasses import replace

import pytest
from support.sketches import GRID, allocate, exchange, fill, gather, host, naive_gpu, stencil

from graphdh.ir import ops
from graphdh.ir.buffer import Buffer, Side
from graphdh.ir.checks.events import events_of
from graphdh.ir.checks.run import UnknownCode, check
from graphdh.ir.checks.wording import describe_cells
from graphdh.ir.program import Program
from graphdh.ir.region import Region
from graphdh.ir.resolve import resolve


def forgetful(count=10, comment="", array="mu", copies=()):
    u, mu = host("u"), host(array)
    partial = replace(exchange(mu), copies=copies)
    step = (
        exchange(u),
        stencil(
            "potential", u, mu, site=ops.Site("/a/spinodal.py", 29, "dh.run_kernel(potential)")
        ),
        *[partial] * bool(copies),
        stencil(
            "transport", mu, u, site=ops.Site("/a/spinodal.py", 31, "run(transport)" + comment)
        ),
    )
    return Program((*allocate(u, mu), fill(u, GRID.inner), ops.Loop(count, step), gather(u)))


def test_a_finding_gives_the_line_its_cause_the_cells_and_the_fix():
    assert str(check(forgetful())) == (
        "error[stale-ghost]: kernel 'transport' reads ghost cells of 'mu' that are out of date\n"
        "  --> spinodal.py:31   run(transport)   (10 times, first in its 1st call here)\n"
        "  'mu' was last written at spinodal.py:29 and has not been exchanged since\n"
        "  stale cells read: faces x-, x+, y-, y+, 1 layer\n"
        '  help: call dh.synchronization_function(["mu"])() just before spinodal.py:31'
    )


def test_the_report_entry_has_the_whole_path_and_the_count():
    entry = check(forgetful())[0].as_dict()
    expected = {"code": "stale-ghost", "severity": "error", "array": "mu", "count": 10}
    assert entry.items() >= (expected | {"file": "/a/spinodal.py", "line": 31}).items()


def test_the_work_does_not_grow_with_the_count_and_the_count_is_exact():
    assert len(events_of(resolve(forgetful(10**15)))) == len(events_of(resolve(forgetful(100))))
    assert check(forgetful(10**15))[0].count == 10**15


@pytest.mark.parametrize(
    ("omitted", "cells"), [((1, 0), ["stale cells read: face x+, 1 layer"]), ((1, 1), [])]
)
def test_only_the_faces_that_are_read_need_an_exchange(omitted, cells):
    copies = tuple(c for c in GRID.mirrors if c.destination is not GRID.ghosts(omitted))
    assert [error.cells for error in check(forgetful(copies=copies)).errors] == cells


def test_cells_are_told_by_face_edge_corner_depth_and_component():
    buffer = Buffer(0, "f", Side.HOST, shape=(8, 8, 8), value_shape=(5,), ghost_layers=2)
    ghosts = Region.union(map(buffer.ghosts, [(0, 0, 1), (-1, 1, 0), (1, 1, 1)]))
    assert describe_cells(ghosts.at(0).across(range(3, 5)), buffer) == (
        "face z+, edge x-y+, corner x+y+z+, 2 layers, components 3, 4"
    )


@pytest.mark.parametrize(
    ("ignore", "comment", "silent"),
    [
        (["stale-ghost"], "", True),
        (["stale-ghost:mu"], "", True),
        (["stale-ghost:u", "lost-write"], "", False),
        ([], "  # graphdh: ignore", True),
        ([], "  #graphdh:ignore[lost-write, stale-ghost]  why", True),
        ([], "  # graphdh: ignore[stale-ghost:mu]", True),
        ([], "  # graphdh: ignore[lost-write]", False),
        ([], "  # graphdh: ignored", False),
    ],
)
def test_a_finding_is_silenced_by_code_array_or_comment(ignore, comment, silent):
    assert len(check(forgetful(comment=comment), ignore).errors) == (not silent)


def test_a_misspelt_code_is_refused():
    with pytest.raises(UnknownCode, match="cannot ignore 'stale_ghost': the codes are stale-ghost"):
        check(forgetful(), ["stale_ghost"])


def test_a_note_says_how_often_and_how_many_bytes():
    notes = check(naive_gpu(), ["unseen"])
    (note,) = (n for n in notes if (n.array, n.line) == ("u", 32))
    assert (note.code, note.count, note.wasted_bytes) == (
        "redundant-transfer",
        49,
        49 * GRID.nbytes,
    )
    assert "wasted: 14.1 kB" in str(note)


def test_calls_that_lbmpy_makes_get_no_note():
    def twice(via):
        again = exchange(host("u"), site=ops.Site("flow.py", 3, "flow.run(9)", via))
        return Program((*allocate(host("u")), fill(host("u")), again, gather(host("u"))))

    assert [note.code for note in check(twice(""), ["unseen"])] == ["redundant-exchange"]
    assert not check(twice("lbmpy"), ["unseen"])


def test_errors_come_first_and_the_sequence_is_read_only():
    program = forgetful()
    found = check(replace(program, body=(*allocate(host("a")), *program.body)))
    assert [finding.code for finding in found] == ["stale-ghost", "unused-array"]
    assert (found.errors, found.notes) == (found[:1], found[1:])
    with pytest.raises(TypeError):
        found[0] = None


def test_the_users_text_stays_text():
    found = check(forgetful(array='<b>"µ"', comment=" # <script>\x1b[2J"))
    assert "<b>" not in found._repr_html_()
    assert "&lt;script&gt;" in found._repr_html_()
    assert "\x1b" not in str(found)
    assert """(['<b>"µ"'])""" in found[0].help


def test_a_result_that_another_rank_reads_is_no_missing_swap():
    u, v = host("u"), host("v")

    def stepping(*readers):
        loop = ops.Loop(9, (stencil("step", u, v), *readers))
        return Program((*allocate(u, v), fill(u), loop, gather(u)))

    def warnings(*programs):
        return [f.code for f in check(replace(programs[0], ranks=programs[1:])).warnings]

    assert warnings(stepping(), stepping()) == ["missing-swap"]
    assert warnings(stepping(), stepping(gather(v))) == []


def test_an_error_on_any_rank_counts_and_waste_only_on_all():
    idle = Program(tuple(allocate(host("a"))))
    assert [f.code for f in check(replace(idle, ranks=(idle,)), ["unseen"])] == ["unused-array"]
    found = check(replace(idle, ranks=(forgetful(3), forgetful(5))))
    assert [(f.code, f.count) for f in found] == [("stale-ghost", 3)]
