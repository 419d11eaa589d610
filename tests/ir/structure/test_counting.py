"""What is counted from the rolled ops is what a random script really did."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st
from support import sketches

from graphdh.ir.ops import Construct, Loop, Site, Syntax
from graphdh.ir.rolling import Repeat, Roller
from graphdh.ir.structure.counting import Counts
from graphdh.ir.structure.placing import Places

U = sketches.host("u")
# A statement is a call in every `period`-th iteration, or a loop. Each loop has a call in all.
CALLS = st.tuples(st.just("call"), st.integers(1, 7), st.integers(0, 6))


def loops(statements):
    body = st.lists(statements, max_size=2)
    return st.tuples(st.just("loop"), st.integers(1, 14), body, body)


SCRIPTS = loops(CALLS | loops(CALLS | loops(CALLS)))


class Run:
    def __init__(self):
        self.roller, self.ops = Roller(), {}
        self.lengths, self.reached = Counter(), Counter()

    def loop(self, statement, line, width, inside):
        _, count, before, after = statement
        inside = (*inside, Construct(Syntax.LOOP, line))
        self.lengths[line, count] += 1
        for index in range(count):
            for number, each in enumerate([*before, ("call", 1, 0), *after], 1):
                at = line + number * width
                if each[0] == "loop":
                    self.loop(each, at, width // 10, inside)
                elif index % each[1] == each[2] % each[1]:
                    self.call(at, inside + (Construct(Syntax.BRANCH, at),) * (each[1] > 1))

    def call(self, line, inside):
        site = Site("script.py", line, column=1, inside=inside)
        self.reached[line] += 1
        self.roller.append(self.ops.setdefault(line, (line, sketches.exchange(U, site=site))))


def lowered(items):
    return tuple(Loop(i.count, lowered(i.body)) if isinstance(i, Repeat) else i[1] for i in items)


@settings(max_examples=40)
@given(SCRIPTS)
def test_loops_and_calls_have_their_real_counts(script):
    run = Run()
    run.loop(script, 1000, 100, ())
    places = Places(lowered(run.roller.items()))
    counts = Counts(places)
    lengths = {
        (loop.leg.line, length): runs
        for loop, its in counts.lengths.items()
        for length, runs in its.items()
    }
    assert lengths == run.lengths
    for leaf in places.root.leaves():
        presence = counts.presence[leaf.parent, leaf]
        assert presence.iterations == leaf.executions == run.reached[leaf.leg.line]
        assert len(presence.gaps) <= 1
