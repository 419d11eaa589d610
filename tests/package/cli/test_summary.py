from collections import Counter
from dataclasses import replace

import pytest
from support.simulations import Heat
from support.sketches import fill, host, naive_gpu

import graphdh
from graphdh.cli.summary import summarize
from graphdh.ir import ops
from graphdh.ir.ops import Site
from graphdh.ir.program import Fallback, Program, walk
from graphdh.options import Options
from graphdh.summary.payoff import payoff
from graphdh.summary.replay import Interruption, Replay, Seconds
from graphdh.summary.times import time_table


def test_bytes_stand_beside_the_transfers_that_moved_them(capsys):
    transfers = [op for op, _ in walk(naive_gpu().body) if isinstance(op, ops.Transfer)]
    up, down = (next(op for op in transfers if op.upload is way) for way in (True, False))
    for body in ((up, up), (up, down)):
        summarize(Program(body), None, Options())
    assert capsys.readouterr().err.splitlines() == [
        "graphdh: 0 kernel calls, 2 uploads (576 B)",
        "graphdh: 0 kernel calls, 1 upload and 1 download (576 B in all)",
    ]


def test_the_files_that_one_line_writes_share_a_row_with_their_count():
    long_name = "the_concentration_of_the_second_species_at_the_wall"
    setting = replace(fill(host(long_name)), site=ops.Site("sim.py", 3), seconds=0.024)
    parts = (ops.Effect.exact(host(long_name), setting.cells),)
    files = (
        ops.HostCall("vtk", parts, f"out/{n}.vti", site=ops.Site("sim.py", 9), seconds=seconds)
        for n, seconds in enumerate([0.003, 0.005] * 9 + [0.004])
    )
    _, *rows = time_table(Program((setting, *files)))
    assert [" ".join(row.split()[:7]) for row in rows] == [
        f"76% vtk {long_name} 19 × 4 ms",
        f"24% fill {long_name} 1 × 24 ms",
    ]
    assert rows[0].endswith("sim.py:9")


def test_rows_that_are_left_out_are_summed_up():
    fills = (replace(fill(host("u")), site=ops.Site("sim.py", n), seconds=1) for n in range(10))
    assert list(time_table(Program(tuple(fills))))[-1].split() == ["50%", "5", "other", "calls"]


def fast_run(steps, period):
    Heat(graphdh.create_data_handling, fast=True, compile="always").run(40).state()
    with graphdh.trace(fast=True) as trace:
        heat = Heat()
        for _ in range(steps // period):
            heat.run(period).dh.max("u")
    return trace


def test_a_fast_run_is_compared_with_its_stock_kernels_in_python_too():
    trace = fast_run(3000, period=3000)
    replay, text = trace._snapshot().replay, trace.graph().summary()
    assert "ran natively: 2,992 of 3,000 kernel calls" in text
    assert "in native loops" in text and "on stock kernels (" in text
    assert min(replay.seconds.native, replay.seconds.stock, replay.seconds.graphdh) > 0


def test_a_run_that_did_not_pay_says_so():
    text = fast_run(300, period=1).graph().summary()
    assert "--fast did not pay, since nothing ran natively" in text


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({"seconds_on_stock": 8.0}, "--fast paid: these 4 s would have been about 8 s"),
        ({"seconds_on_stock": 4.1}, "--fast made little difference"),
        ({"seconds_on_stock": 2.0}, "--fast did not pay:"),
        ({"seconds_on_stock": None}, "not known whether --fast paid"),
        (
            {"fallbacks": (Fallback("why", Site("a.py", 7), 900),)},
            "fallback at a.py:7, which has 90%",
        ),
        ({"interruption": Interruption(Site("a.py", 9), 50, 1000)}, "a.py:9 less often"),
        ({"outran_compiler": True}, "run it again"),
    ],
)
def test_the_verdict_and_the_best_change(facts, expected):
    loop, seconds = (None, 10, "1 thread"), Seconds(2.0, 1.0, 0.0, 1.0)
    plain = Replay(Counter(), (), (loop,), Options(), None, False, seconds, 8.0, 1000, None)
    assert not any("to gain most" in line for line in payoff(plain))
    assert expected in "\n".join(payoff(replace(plain, **facts)))
