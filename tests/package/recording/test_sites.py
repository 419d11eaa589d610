import sys

import pytest

from graphdh.ir.ops import MAX_NESTING, Syntax
from graphdh.recording.instructions import Epoch, InstructionCache
from graphdh.recording.sites import current_site


def constructs(site):
    return [(each.kind, each.text or each.arm) for each in site.inside]


def test_a_site_has_its_loops_and_branches():
    for row, _ in [(1, 2)]:
        while row:
            if not row:
                pass
            else:
                site = current_site()
            row = 0
    assert constructs(site) == [
        ("loop", "for row, _ in [(1, 2)]"),
        ("loop", "while row"),
        ("branch", 1),
    ]


def test_a_loop_has_its_trip_count_where_no_code_must_run_to_know_it():
    class Options:
        stages = 3

        @property
        def steps(self):
            return 2

    options, names = Options(), ["u", "v"]
    for _ in range(1, 2 * options.stages):
        for _ in enumerate(names):
            for _ in range(options.steps):
                site = current_site()
    assert [loop.trips for loop in site.inside] == [5, 2, None]


def test_what_a_for_draws_on_is_outside_it_unless_that_is_a_generator():
    def generator():
        yield current_site()

    for eager in [current_site()]:
        assert constructs(eager) == []
    for lazy in generator():
        assert constructs(lazy.caller) == [("loop", "for lazy in generator()")]


def test_code_after_an_early_return_is_a_branch():
    def function(leave):
        if leave:
            return current_site()
        return current_site()

    early, late = (function(leave).inside for leave in (True, False))
    assert early[0].line == late[0].line and (early[0].arm, late[0].arm) == (0, 1)


def test_a_comprehension_is_a_loop():
    (site,) = [current_site() for _ in range(1)]
    assert [each for link in site.chain() for each in constructs(link)] == [
        ("loop", "for _ in range(1)")
    ]


def test_the_chain_of_callers_ends_at_the_test():
    class Solver:
        def step(self):
            return current_site()

    site = Solver().step()
    assert [link.function for link in site.chain()] == [
        "test_the_chain_of_callers_ends_at_the_test",
        "Solver.step",
    ]
    assert site.caller.text == "site = Solver().step()"


def test_one_line_reached_through_two_callers_is_two_places():
    def step():
        return current_site()

    first, second = step(), step()
    assert first == second and first.place != second.place
    assert len({step().place for _ in range(300)}) == 1


def test_the_instruction_cache_tells_callers_apart():
    cache = InstructionCache(Epoch())

    def step(value):
        return cache.get_or_make("subject", lambda: value)

    def advance(value):
        return step(value)

    found = []
    for lap in range(100):
        first = advance(("first", lap))
        found.append((first, advance(("second", lap))))
    assert {(first[0], second[0]) for first, second in found} == {("first", "second")}
    assert found[-1] == found[-2]


def test_a_statement_of_several_lines_is_kept_whole():
    sites = [
        current_site(),
    ]
    statement = sites[0].statement
    assert (statement.kind, statement.line) == (Syntax.STATEMENT, sites[0].line - 1)
    assert statement.text == "sites = [\n    current_site(),\n]"


@pytest.mark.parametrize("depth", [50, sys.getrecursionlimit() // 2])
def test_a_deep_recursion_keeps_its_innermost_callers(depth):
    def descend(left):
        return descend(left - 1) if left else current_site()

    assert 10 < len(descend(depth).chain()) <= MAX_NESTING


def test_code_without_source_has_callers_but_no_loops():
    names = {"current_site": current_site}
    exec("def f():\n for _ in [0]:\n  return current_site()\nsite = f()", names)
    assert (names["site"].inside, names["site"].caller.line) == ((), 4)
