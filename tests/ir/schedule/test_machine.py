from dataclasses import replace

import pytest
from support.sketches import allocate, device, exchange, host, stencil, transfer
from support.timetables import in_recorded_order

from graphdh.ir.program import Program
from graphdh.ir.schedule import InvalidOption, Machine, timetable
from graphdh.ir.schedule.summary import basis

U, V = device("u"), device("v")
PARTLY_TIMED = Program(
    (*allocate(host("u"), U, V), transfer(host("u")), exchange(U), stencil("k", U, V, seconds=3.0))
)


def seconds(program, **options):
    table = timetable(program, split=False, **options)
    return [each.cost.seconds for each in in_recorded_order(table)]


def test_a_kernel_is_bound_by_its_bytes_or_by_its_operations():
    model = Machine(link_latency=1, link_bandwidth=2, device_latency=3, device_bandwidth=4)
    assert seconds(PARTLY_TIMED, model=model) == [1 + 288 / 2, 3 + 2 * 160 / 4, 3 + 16 * 16 / 4]
    model = replace(model, device_bandwidth=1e9, device_flops=2)
    assert seconds(PARTLY_TIMED, model=model)[-1] == 3 + 16 * 4 / 2


def test_measured_times_come_first_and_the_model_fills_in():
    assert seconds(PARTLY_TIMED) == [*seconds(PARTLY_TIMED, model=Machine())[:2], 3.0]
    assert basis(timetable(PARTLY_TIMED, split=False)) == (
        "measured times; for 2 ops without one, "
        "the machine model (device 5 µs + 1.5 TB/s, link 10 µs + 25 GB/s)"
    )


def test_times_from_the_simulated_device_are_not_used():
    simulated = replace(PARTLY_TIMED, simulated=True)
    assert seconds(simulated) == seconds(PARTLY_TIMED, model=Machine())
    assert basis(timetable(simulated)).endswith("the device was simulated")


@pytest.mark.parametrize(
    "option",
    [
        {"streams": 0},
        {"streams": 1.5},
        {"streams": True},
        {"limit": -1},
        {"split": "yes"},
        {"model": "A100"},
    ],
    ids=str,
)
def test_a_bad_option_is_named(option):
    with pytest.raises(InvalidOption, match=f"^{next(iter(option))} must be"):
        timetable(PARTLY_TIMED, **option)


@pytest.mark.parametrize("value", [0, -1, float("nan"), float("inf"), "fast", None])
def test_a_bad_rate_is_named(value):
    with pytest.raises(InvalidOption, match=r"^link_bandwidth must be"):
        Machine(link_bandwidth=value)
