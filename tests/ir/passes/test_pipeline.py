from dataclasses import replace

import pytest
from support.sketches import GRID, heat, naive_gpu

from graphdh.ir import ops
from graphdh.ir.errors import InvalidProgram
from graphdh.ir.passes.pipeline import PassError, optimize
from graphdh.ir.program import Program
from graphdh.ir.totals import counts


def no_fills(program):
    return replace(program, body=tuple(op for op in program.body if not isinstance(op, ops.Fill)))


def test_a_change_names_its_pass_line_saving_and_advice():
    changes = optimize(naive_gpu(), ["hoist-uploads", "sink-downloads"]).changes
    (change,) = (c for c in changes if c.subject[:2] == ("download", "u"))
    assert str(change) == (
        "[sink-downloads] port.py:32: the download of 'u' runs once instead of 50 times, "
        "which saves 14.1 kB\n  help: make the download of 'u' once, after the loop"
        "; to_gpu and to_cpu move one array"
    )


def test_the_changes_add_up_to_what_the_totals_lose():
    program = naive_gpu()
    result = optimize(program)
    moved = (c for c in result.changes if c.subject.kind in ("upload", "download"))
    lost = counts(program.body)["transfer_bytes"] - counts(result.program.body)["transfer_bytes"]
    assert sum(change.bytes_saved for change in moved) == lost > 0


def test_only_the_named_outputs_are_live_at_the_end():
    assert counts(optimize(naive_gpu()).program.body)["downloads"] == 2
    assert counts(optimize(naive_gpu(), outputs=["u"]).program.body)["downloads"] == 1


def test_a_function_is_a_pass_and_its_changes_are_worked_out():
    changes = optimize(heat(), [no_fills]).changes
    assert [(c.pass_name, c.description) for c in changes] == [
        ("no_fills", "the fill of 'u' is gone (once)"),
        ("no_fills", "the fill of 'u_next' is gone (once)"),
    ]


def test_an_object_is_told_which_buffers_do_not_matter_at_the_end():
    class Spy:
        name = "spy"

        def apply(self, program, at_end):
            self.scratch = [buffer.array for buffer, live in at_end.items() if not live]
            return program

    optimize(heat(steps=11), [spy := Spy()], outputs=["u"])
    assert spy.scratch == ["u"]  # after an odd number of swaps, that buffer is called u_next


def test_a_pass_that_breaks_a_rule_is_named():
    def twice(program):
        return replace(program, body=program.body * 2)

    with pytest.raises(PassError, match=r"pass 'twice' made an invalid program: .*in use already"):
        optimize(heat(), [twice])


def test_a_pass_is_not_blamed_for_a_program_that_was_invalid_before():
    *setup, _ = heat().body
    outside = ops.Fill(setup[0].name, GRID.cells.shifted((1, 1)), scalars=(("value", 0.0),))
    with pytest.raises(InvalidProgram, match="reaches outside"):
        optimize(Program((*setup, outside)), ["trim-exchanges"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"passes": ["hoist"]}, "there is no pass 'hoist'; the passes are redundant-transfers, "),
        ({"passes": "hoist-uploads"}, "put a single name in brackets"),
        ({"passes": [3]}, "3 is no pass"),
        ({"passes": [Program]}, "give an instance"),
        ({"passes": [lambda program: None]}, "pass '<lambda>' returned NoneType, not a Program"),
        ({"outputs": ["w"]}, "the output 'w' is no array; the arrays are 'u', 'u_next'"),
    ],
)
def test_bad_input_is_refused_with_its_cause(options, message):
    with pytest.raises(PassError, match=message):
        optimize(heat(), **options)
