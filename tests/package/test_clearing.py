"""After a recording is cleared, its graph is of the later calls alone."""

import pytest
from support.simulations import Heat, assert_same, diffusion, executed

import graphdh


@pytest.mark.parametrize("options", [{}, {"check": True}, {"fast": True, "compile": "always"}])
def test_a_cleared_trace_counts_checks_and_saves_the_later_calls(options, tmp_path):
    with graphdh.trace(**options) as trace:
        heat = Heat().run(31)
        trace.clear()
        heat.run(40)
    graph = trace.graph()
    assert_same(heat, Heat().run(71))
    assert graph.report(check=False)["recorded"]["kernel_calls"] == 40
    assert executed(trace)["native_kernel_calls"] == (40 if "fast" in options else 0)
    assert not graph.check().at_least("warning")
    graph.export(tmp_path / "later.json")
    assert graphdh.load(tmp_path / "later.json") == graph


def test_scalars_go_on_from_where_the_recording_was_cleared():
    dh = graphdh.create_data_handling((7, 5))
    dh.add_arrays("u, v")
    dh.fill("u", 0.0, ghost_layers=True)
    queue = dh.call_queue
    for step in range(8):
        if step == 5:
            dh.clear_recording()
        dh.run_kernel(diffusion(), rate=float(step))
    assert [record.kwargs["rate"] for record in queue] == [5.0, 6.0, 7.0]
    *_, loop = dh.graph().program.body
    [(_, rates)] = loop.body[0].scalars
    assert (loop.count, rates.start) == (3, 5)


def test_a_recording_cannot_be_cleared_from_inside_a_time_loop():
    dh = graphdh.create_data_handling((7, 5))
    loop = dh.create_timeloop(steps=1)
    loop.add_call(dh.clear_recording, {})
    with pytest.raises(graphdh.GraphdhError, match="while a time loop runs"):
        loop.run(1)
