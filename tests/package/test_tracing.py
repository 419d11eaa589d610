import pystencils as ps
import pytest
from pystencils.datahandling import SerialDataHandling
from support.simulations import SHAPE, Heat, executed

import graphdh


def test_a_trace_has_every_handling_and_each_handling_its_own_calls():
    with graphdh.trace() as trace:
        first, second = Heat(), Heat()
        for _ in range(5):
            first.step()
            second.run(2)
    assert [executed(each)["kernel_calls"] for each in (trace, first.dh, second.dh)] == [15, 5, 10]
    assert "swap u~1, v~1" in str(trace.graph())


def test_a_traced_handling_prints_what_stocks_does():
    with graphdh.trace():
        heat = Heat()
    assert str(heat.dh) == str(Heat().dh)


def test_a_subclass_of_the_users_keeps_its_methods():
    class Counting(SerialDataHandling):
        swaps = 0

        def swap(self, *names):
            self.swaps += 1
            super().swap(*names)

    with graphdh.trace() as trace:
        heat = Heat(Counting).run(4)
    assert isinstance(heat.dh, Counting)
    assert heat.dh.swaps == executed(trace)["swaps"] == 4


def test_a_trace_ends_with_its_block_and_an_explicit_handling_goes_on():
    with graphdh.trace() as trace:
        heat = Heat(graphdh.create_data_handling).run(2)
    heat.run(3)
    assert (executed(trace)["kernel_calls"], executed(heat.dh)["kernel_calls"]) == (2, 5)
    assert type(ps.create_data_handling(SHAPE)) is SerialDataHandling


def test_the_innermost_trace_gets_the_handling():
    with graphdh.trace() as outer:
        with graphdh.trace() as inner:
            Heat().run(2)
        Heat().run(3)
    assert (executed(inner)["kernel_calls"], executed(outer)["kernel_calls"]) == (2, 3)


def test_check_prints_the_errors_at_the_end(capsys):
    with graphdh.trace(check=True):
        heat = Heat()
        heat.exchange = lambda: None
        heat.run(3)
    assert "error[stale-ghost]" in capsys.readouterr().err


def test_a_cell_that_is_run_again_rolls_with_itself():
    heat = Heat(graphdh.create_data_handling)
    for _ in range(3):
        cell = "for _ in range(5):\n    heat.dh.swap('u', 'v')"
        exec(compile(cell, "<cell>", "exec"), {"heat": heat})
    assert str(heat.dh.graph()).endswith("loop 15:\n  swap u, v")


def test_an_option_that_means_nothing_alone_is_refused():
    with pytest.raises(ValueError, match="'strict' has a meaning only together with 'fast'"):
        graphdh.trace(strict=True)
