import gc
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pystencils.timeloop import TimeLoop
from support.simulations import Heat

import graphdh
from graphdh.ir.loops import unrolled
from graphdh.ir.ops import Launch
from graphdh.ir.trace_file import decode, encode

rates = st.sampled_from([0.1, 0.1, 0.0, -0.0, 0.2, float("nan")])


def flattened(calls):
    for call in calls:
        yield from flattened(call.calls) if isinstance(call, graphdh.TimeloopRun) else [call]


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.lists(rates, max_size=3), st.integers(1, 4), st.booleans()), max_size=4),
    st.integers(1, 3),
)
def test_unrolling_gives_back_every_call_with_its_scalars(phases, rounds):
    heat, made = Heat(graphdh.create_data_handling), []
    for _ in range(rounds):
        for step, count, in_timeloop in phases:
            loop = TimeLoop(1)
            for rate in step:
                loop.add_call(heat.dh.run_kernel, {"kernel_function": heat.diffuse, "rate": rate})
            for rate in () if in_timeloop else step * count:
                heat.step(rate)
            loop.run(count * in_timeloop)
            made += step * count
            heat.dh.max("w")
    queue = heat.dh.call_queue
    queued = [c.kwargs["rate"] for c in flattened(queue) if isinstance(c, graphdh.KernelCall)]
    saved = decode(encode(heat.dh.graph().program))
    lowered = [op.scalars[0][1] for op in unrolled(saved.body) if isinstance(op, Launch)]
    assert repr(queued) == repr(lowered) == repr(made)
    assert repr([queue[index] for index in range(-len(queue), 0)]) == repr(list(queue))


def test_it_is_live_and_read_only():
    heat = Heat(graphdh.create_data_handling)
    queue = heat.dh.call_queue
    start = len(queue)
    heat.run(4)
    assert len(queue) == start + 12
    assert queue[start::3] == [queue[start]] * 4
    with pytest.raises(IndexError):
        queue[start + 12]
    with pytest.raises(TypeError):
        queue[0] = None


def growth(step, steps):
    """Of memory and of the file, from that many more steps."""
    heat, sizes = Heat(graphdh.create_data_handling), []
    tracemalloc.start()
    try:
        for _ in range(2):
            for index in range(steps):
                step(heat, index)
            # Memory is read last, so that both readings hold what a first encoding leaves behind.
            file = len(encode(heat.dh.graph().program))
            gc.collect()
            sizes.append((tracemalloc.get_traced_memory()[0], file))
    finally:
        tracemalloc.stop()
    return [(after - before) / steps for before, after in zip(*sizes, strict=True)]


def test_constant_steps_with_output_cost_nothing():
    def step(heat, index):
        heat.step()
        if index % 100 == 99:
            heat.dh.gather_array("u")

    memory, file = growth(step, 10_000)
    assert memory < 2
    assert abs(file) < 0.01


def test_a_changing_scalar_costs_about_eight_bytes_a_step():
    memory, file = growth(lambda heat, index: heat.step(0.1 / (index + 1)), 10_000)
    assert 7 < memory < 12
    assert file < 11
