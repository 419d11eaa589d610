from dataclasses import replace

from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support.programs import random_program

from graphdh.ir.ops import Allocate, Loop
from graphdh.ir.program import Program, walk
from graphdh.ir.renaming import swap_period
from graphdh.planning.fragment import Reader
from graphdh.planning.plan import optimised_plan


@settings(max_examples=30)
@given(seed=st.integers(0, 2**32), more=st.integers(0, 3))
def test_a_plan_with_its_count_filled_in_is_the_plan_for_that_count(seed, more):
    body = list(random_program(seed).program.body)
    loops = [at for at, node in enumerate(body) if isinstance(node, Loop)]
    assume(loops and not any(isinstance(op, Allocate) for op, _ in walk([body[loops[0]]])))
    loop = body[loops[0]]
    body[loops[0]] = replace(loop, count=(720 + more) * swap_period(loop) + more)
    program = Program(tuple(body))

    fragment = Reader().read(program)
    plan = optimised_plan(fragment)
    rounds = plan.rounds(fragment)
    assume(rounds is not None)
    filled = (replace(n, count=rounds) if n is plan.open_loop else n for n in plan.body)
    assert tuple(filled) == optimised_plan(Reader().read(program, shortest=10**9)).body
