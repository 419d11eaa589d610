"""A finding or a change leads back to the very ops that it is about."""

from dataclasses import replace

from support import sketches

from graphdh.ir import trace_file
from graphdh.ir.checks.run import check
from graphdh.ir.passes.pipeline import optimize
from graphdh.ir.program import numbered, walk

# With one exchange on the first level, its step is ops 8 to 10, and the second level's follows.


def test_an_error_names_its_own_op_and_its_cause_where_handlings_share_a_line():
    (error,) = check(sketches.two_levels([1, 0])).errors
    assert (error.ops, error.cause_ops) == ((11,), (11,))


def test_a_change_and_its_note_name_only_the_op_that_goes():
    program = sketches.two_levels([1, 2])
    (change,) = optimize(program, ["redundant-exchanges"]).changes
    (note,) = (each for each in check(program) if each.code == "redundant-exchange")
    assert change.ops == (12,)
    assert 12 in note.ops and {11, 8}.isdisjoint(note.ops)


def test_an_error_of_another_rank_names_no_op_of_this_one():
    program = replace(sketches.two_levels([1, 1]), ranks=(sketches.two_levels([1, 0]),))
    (error,) = check(program).errors
    assert (error.ops, error.cause_ops) == ((), ())


def test_optimised_ops_keep_the_numbers_of_the_recorded_ones():
    program = sketches.naive_gpu()
    recorded = [op for op, _ in walk(program.body)]
    for op, _ in walk(optimize(program).program.body):
        assert (type(op), op.site) == (type(recorded[op.number]), recorded[op.number].site)


def test_numbers_are_not_saved():
    assert trace_file.encode(numbered(sketches.heat())) == trace_file.encode(sketches.heat())
