"""Scripts that use their arrays every few steps give stock's values and the same trace, whether
Python, a gate or a remembered queue takes their calls."""

import gc
import random
import weakref

import numpy as np
import pystencils as ps
import pytest
from support.simulations import Heat, assert_same, executed, fallbacks, summation
from support.work import lines_run

import graphdh
from graphdh.ir.loops import unrolled
from graphdh.ir.ops import View
from graphdh.recording.compiled_gates.running import Runner

MODES = {"recorded": {}, "checked": {"check": True}, "fast": {"fast": True}}


@pytest.fixture(autouse=True)
def compiled_gates():
    Heat(graphdh.create_data_handling, fast=True, compile="always").run(40).state()


def probe(heat, step):
    heat.seen.append(heat.dh.cpu_arrays["u"][2, 3])


def gather(heat, step):
    heat.seen.append(heat.dh.gather_array("u", ps.make_slice[1:3, 2]).sum())


def add_source(heat, step):
    heat.dh.cpu_arrays["u"][2, 2] += 0.1


def set_a_row(heat, step):
    heat.dh.cpu_arrays["u"][2, 1:-1] = 0.1


def store_somewhere(heat, step):
    cells = (3, 2) if step % 50 else ...
    heat.dh.cpu_arrays["w"][cells] = step


def keep_at_times(heat, step):
    view = heat.dh.cpu_arrays["u"]
    heat.kept = view[1:] if step % 70 == 69 else None
    if step % 70 == 0 and heat.earlier is not None:
        heat.earlier[2, 2] = 0.5
    heat.earlier = heat.kept


def take_maximum(heat, step):
    heat.rate = 0.1 / float(heat.dh.max("u"))


def reduce(heat, step):
    heat.total = np.zeros(1) if step % 90 == 0 else heat.total
    heat.total[0] = 0
    heat.dh.run_kernel(summation(), total=heat.total)
    heat.seen.append(heat.total[0])


def vary_rate(heat, step):
    heat.rate = [0.1, 0.0, -0.0, np.float64(0.2), 0][step // 3 % 5]


def fill(heat, step):
    heat.dh.fill("v", step % 7, slice_obj=ps.make_slice[0, :])


def branch(heat, step):
    if heat.chance.random() < 0.5:
        heat.dh.swap("v", "w")


ACTIONS = [probe, gather, add_source, store_somewhere, keep_at_times, take_maximum, reduce]
ACTIONS += [vary_rate, fill, branch]


def simulate(seed, create=ps.create_data_handling, **options):
    heat, chance = Heat(create, **options), random.Random(seed)
    heat.seen, heat.rate, heat.total, heat.earlier, heat.chance = [], 0.1, np.zeros(1), None, chance
    for _ in range(3):
        actions = [(each, chance.choice([1, 1, 2, 12, 25])) for each in chance.sample(ACTIONS, 2)]
        for step in range(chance.randrange(100, 300)):
            heat.step(heat.rate)
            for action, period in actions:
                if step % period == 0:
                    action(heat, step)
    heat.kept = heat.earlier = None
    return heat


def trace_of(heat):
    """Scalars are rounded, since the script derives one from values that a replay has computed."""
    return [
        (type(op), op.site.line, [f"{n}={v:.8g}" for n, v in op.scalars], getattr(op, "stored", 0))
        for op in unrolled(heat.dh.graph().program.body)
    ]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("seed", range(6))
def test_gates_change_neither_the_values_nor_the_trace(seed, mode, monkeypatch):
    stock, mine = simulate(seed), simulate(seed, graphdh.create_data_handling, **MODES[mode])
    np.testing.assert_allclose(mine.seen, stock.seen, rtol=1e-12)
    monkeypatch.setattr(Runner, "learn", lambda *_: None)
    ungated = simulate(seed, graphdh.create_data_handling, check=mode == "checked")
    assert trace_of(mine) == trace_of(ungated)
    np.testing.assert_allclose(mine.state(), stock.state(), rtol=1e-12)


def steps_with(action, period, heat, count):
    for step in range(count):
        heat.step()
        if step % period == 0:
            action(heat, step)


@pytest.mark.parametrize(
    ("action", "period", "lines_a_step"),
    [(add_source, 1, 40), (set_a_row, 1, 40), (gather, 1, 40), (probe, 20, 45)],
)
def test_a_step_runs_few_lines_of_graphdhs(action, period, lines_a_step):
    heat, lines = Heat(graphdh.create_data_handling, fast=True), []
    heat.seen = []
    for _ in range(3):
        lines.append(lines_run(lambda: steps_with(action, period, heat, 1000)))
    assert lines[-1] < 1000 * lines_a_step
    assert (executed(heat.dh)["native_kernel_calls"] > 2000) == (period > 1)


def test_a_view_that_is_kept_at_last_is_seen_as_held():
    heat, kept = Heat(graphdh.create_data_handling), []
    for step in range(300):
        kept.append(heat.dh.cpu_arrays["w"])
        if step < 299:
            kept.pop()
        heat.step()
    kept[0][2, 2] = 7.0
    heat.dh.fill("w", 0.0)
    assert [op for op in unrolled(heat.dh.graph().program.body) if isinstance(op, View) and op.held]


def test_a_read_only_flag_holds_although_the_view_is_dropped():
    heat = Heat(graphdh.create_data_handling)
    for step in range(300):
        heat.dh.cpu_arrays["w"].setflags(write=None if step < 299 else False)
        heat.step()
    assert not heat.dh.cpu_arrays["w"].flags.writeable


def test_calls_wait_again_when_the_accesses_end():
    heat = Heat(graphdh.create_data_handling, fast=True)
    for step in range(3000):
        heat.step()
        if step < 300:
            heat.dh.cpu_arrays["u"][2, 2]
    assert executed(heat.dh)["native_kernel_calls"] > 2600
    [cause] = heat.dh.graph().program.fallbacks
    assert "every few calls" in cause.reason and 850 < cause.calls < 950


def test_calls_in_no_order_run_at_once_and_are_reported():
    stock, mine = Heat(), Heat(graphdh.create_data_handling, fast=True)
    for heat in (stock, mine):
        heat.chance = random.Random(0)
        steps_with(branch, 1, heat, 4000)
        heat.run(2000)
    assert_same(mine, stock)
    assert [reason[:47] for reason in fallbacks(mine.dh)] == [
        "the calls around this line come in no repeating"
    ]
    assert mine.dh.graph().program.fallbacks[0].site.text == 'heat.dh.swap("v", "w")'
    assert 1500 < executed(mine.dh)["native_kernel_calls"] < 2100


@pytest.mark.parametrize("period", [1, 20])
def test_what_is_remembered_keeps_no_array_alive(period):
    with graphdh.trace(fast=True):
        heat = Heat()
        heat.total, heat.seen = np.zeros(1), []
        steps_with(lambda heat, _: (probe(heat, 1), reduce(heat, 1)), period, heat, 1500)
        arrays = [weakref.ref(heat.total), weakref.ref(heat.dh.cpu_arrays["u"].base.memory.array)]
        heat.step()
        del heat
        gc.collect()
        assert [each() for each in arrays] == [None, None]
