import pystencils as ps
import pytest
from support.advice import run
from support.simulations import Heat

import graphdh
from graphdh.ir import budget
from graphdh.testing import assert_clean, assert_within


def test_a_clean_step_passes_and_a_faulty_one_shows_its_finding():
    heat = Heat(graphdh.create_data_handling).run(3)
    assert_clean(heat.dh)
    heat.dh.run_kernel(heat.diffuse, rate=0.1)
    with pytest.raises(AssertionError, match=r"error\[stale-ghost\]"):
        assert_clean(heat.dh.graph())
    assert_clean(heat.dh, ignore=["stale-ghost:u"])
    with pytest.raises(AssertionError, match=r"note\["):
        assert_clean(heat.dh, notes=True, ignore=["stale-ghost"])


def test_a_budget_that_is_exceeded_names_the_spenders():
    with graphdh.trace() as trace:
        Heat().run(10)
    assert_within(trace, exchange_bytes=2240, transfer_bytes=0)
    with pytest.raises(AssertionError, match=r"2,240, over the budget of 2,239\n  10 × exchange u"):
        assert_within(trace, exchange_bytes=2239)
    with pytest.raises(TypeError, match="exchange_bytes"):
        assert_within(trace, bytes=1)


def test_an_empty_trace_is_not_called_clean():
    heat = Heat()
    with graphdh.trace() as trace:
        heat.run(3)
    with pytest.raises(AssertionError, match="no kernel call was recorded"):
        assert_clean(trace)


STEPS = """
dh, smooth = grid({target}), kernel(v.center, mean(u), {target})
exchange = dh.synchronization_function(["u"]{functor})
{before}
for _ in range(4):
    {first}
    dh.run_kernel(smooth)
    dh.swap("u", "v")
    {last}
{after}
"""
CORRECT = dict.fromkeys(("functor", "before", "last", "after"), "")
CORRECT |= {"target": "CPU", "first": "exchange()"}
KEEP = 'kept = dh.cpu_arrays["u"], dh.cpu_arrays["v"]'
SET_ALL = 'dh.cpu_arrays["u"][...] = 2.0'


@pytest.mark.parametrize(
    "parts",
    [
        {},
        {"before": KEEP},
        {"before": 'for block in dh.iterate(): block["u"][2:4] = 1.0'},
        {"before": SET_ALL, "first": "", "last": "exchange()"},
        {"last": 'dh.cpu_arrays["u"][1, 1] += 1', "after": 'dh.cpu_arrays["u"].sum()'},
        {"target": "GPU", "after": 'dh.to_cpu("u"); dh.cpu_arrays["u"].sum()'},
    ],
)
def test_views_that_cannot_hide_an_error_pass_without_compared_values(parts):
    assert_clean(run(STEPS.format(**CORRECT | parts), check=False).graph)


@pytest.mark.parametrize(
    ("parts", "code"),
    [
        ({"before": KEEP + "; exchange()", "first": ""}, "stale-ghost"),
        ({"first": 'dh.cpu_arrays["u"][3, 3] += 1'}, "stale-ghost"),
        ({"first": "", "last": "exchange()"}, "stale-ghost"),
        ({"target": "GPU", "before": SET_ALL}, "stale-device"),
    ],
)
@pytest.mark.usefixtures("unwatched")  # The watcher would show that a kept view is not used.
def test_an_error_that_a_view_may_hide_fails_and_comparing_values_then_finds_it(parts, code):
    script = STEPS.format(**CORRECT | parts)
    graph = run(script, check=False).graph
    assert not graph.check().errors
    with pytest.raises(AssertionError, match=rf"(?s)through a view.*{code}.*with check=True"):
        assert_clean(graph)
    assert_clean(graph, ignore=["unseen"])
    assert [error.code for error in run(script).findings.errors] == [code]


def test_ghost_copies_by_hand_pass_once_values_are_compared():
    by_hand = 'a = dh.cpu_arrays["u"]; a[0], a[-1] = a[-2], a[1]; a[:, [0, -1]] = a[:, [-2, 1]]'
    script = STEPS.format(**CORRECT | {"first": by_hand})
    with pytest.raises(AssertionError, match="record with check=True"):
        assert_clean(run(script, check=False).graph)
    assert_clean(run(script).graph)


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        ({"functor": ", functor=lambda *_, **__: lambda _: None"}, "may read and write all"),
        ({"target": "GPU", "after": 'dh.cpu_arrays["u"].sum()'}, "whether it reads them"),
    ],
)
def test_what_no_comparison_can_judge_fails_until_it_is_accepted(parts, reason):
    graph = run(STEPS.format(**CORRECT | parts)).graph
    with pytest.raises(AssertionError, match=rf'(?s){reason}.*ignore=\["unseen"\]'):
        assert_clean(graph)
    assert_clean(graph, ignore=["unseen"])


def test_a_trace_whose_kernel_calls_are_mostly_on_an_earlier_handling_is_not_called_clean():
    earlier = Heat()
    with graphdh.trace(check=True) as trace:
        Heat().run(3)
        earlier.run(3)
        assert_clean(trace)
        earlier.run(1)
    with pytest.raises(AssertionError, match="make it while graphdh records"):
        assert_clean(trace)


def test_a_kernel_that_was_not_analysed_fails_where_its_arrays_can_go_out_of_date():
    u, v = ps.fields("u, v: double[2D]", layout="fzyx")
    config = ps.CreateKernelConfig()
    config.cpu.vectorize.enable, config.cpu.vectorize.lanes = True, 2
    config.cpu.vectorize.assume_inner_stride_one = True
    config.target = ps.Target.X86_SSE
    # Made before recording began, and not a plain loop.
    smooth = ps.create_kernel(ps.Assignment(v.center, u[1, 0]), config).compile()

    def record(periodicity):
        dh = graphdh.create_data_handling((8, 6), periodicity, "fzyx", check=True)
        for field in dh.add_arrays("u, v"):
            dh.fill(field.name, 1.0, ghost_layers=True)
        dh.run_kernel(smooth)
        return dh.graph()

    with pytest.raises(AssertionError, match=r"(?s)was not analysed.*may read stale values"):
        assert_clean(periodic := record(True))
    assert_clean(periodic, ignore=["unseen"])
    assert_clean(record(False))


@pytest.mark.parametrize("ignore", [(), ["unseen"]])
def test_a_check_that_ran_out_of_its_budget_is_not_called_clean(ignore, monkeypatch):
    graph = run(STEPS.format(**CORRECT)).graph
    monkeypatch.setattr(budget, "FREE", 0)
    monkeypatch.setattr(budget, "FOR_EACH_OP", 1)
    with pytest.raises(AssertionError, match="no call was checked"):
        assert_clean(graph, ignore=ignore)
