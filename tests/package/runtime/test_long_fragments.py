"""Fragments with hundreds of different ops."""

import pytest
from support.loops import ALWAYS, World, star, weighted_sum

from graphdh.ir import budget
from graphdh.ir.dependences.distance import distance
from graphdh.ir.ops import Loop
from graphdh.ir.region import Region
from graphdh.options import Options
from graphdh.runtime.driver import Driver
from graphdh.runtime.fallbacks import FallbackError


@pytest.fixture
def world():
    return World((30, 40)).add("u", "v")


def step_of(world):
    launch = world.launch(weighted_sum(star(2)), {"a": 1.0}, u="u", v="v")
    return world.exchange("u"), launch, world.swap("u", "v")


def scattered(world, count):
    corners = world.random.integers(0, 30, (count, 2)).tolist()
    cells = (Region.box(range(1), range(x, x + 1), range(y, y + 2)) for x, y in corners)
    return [world.fill("u", each, world.random.random()) for each in cells]


def native_calls(driver):
    return driver.executed["native_kernel_calls"]


def comparisons(action):
    before = distance.cache_info()
    action()
    return sum(distance.cache_info()[:2]) - sum(before[:2])


def test_a_loop_after_a_long_set_up_runs_natively_without_being_told_to(world):
    loop = Loop(41, step_of(world))
    world.replay(loop)  # builds the libraries
    driver = world.replay(*scattered(world, 2000), loop, driver=Driver(Options(fast=True)))
    assert (native_calls(driver), driver.fallbacks.listed()) == (41, [])


def test_each_piece_finds_the_names_as_the_swaps_before_it_left_them(world):
    step = step_of(world)
    body = []
    for count in (3, 41, 2, 30, 25):
        body += *scattered(world, 70), *step, Loop(count, step)
    driver = world.replay(*body)
    assert native_calls(driver) == driver.executed["kernel_calls"] == 106


@pytest.mark.parametrize("strategy", ["", "threads=2,depth=8,rows=2"])
def test_many_fills_in_a_loop_are_not_compared_in_pairs(world, strategy, monkeypatch):
    monkeypatch.setenv("GRAPHDH_STRATEGY", strategy)
    loop, driver = Loop(21, (*scattered(world, 100), *step_of(world))), Driver(ALWAYS)
    assert 0 < comparisons(lambda: world.replay(loop, driver=driver)) < 100
    assert native_calls(driver) == 21


def test_the_members_of_an_ensemble_are_not_compared_with_each_other(world):
    def ensemble(size):
        names = [(f"u{size}_{member}", f"v{size}_{member}") for member in range(size)]
        world.add(*(name for pair in names for name in pair))
        kernel = weighted_sum(star(2))
        body = [
            op
            for u, v in names
            for op in (
                world.exchange(u),
                world.launch(kernel, {"a": 1.0}, u=u, v=v),
                world.swap(u, v),
            )
        ]
        return comparisons(lambda: world.replay(Loop(20, tuple(body))))

    assert 0 < ensemble(12) <= 4 * ensemble(3)


@pytest.mark.parametrize("cost", ["ir.analysis.flow.VISIT", "planning.stage_graph.COMPARISON"])
def test_a_loop_over_budget_runs_on_stock_kernels_and_says_why(world, cost, monkeypatch):
    monkeypatch.setattr(f"graphdh.{cost}", budget.FREE)
    loop = Loop(21, step_of(world))
    driver = world.replay(loop)
    assert (native_calls(driver), driver.executed["kernel_calls"]) == (0, 21)
    [fallback] = driver.fallbacks.listed()
    assert "takes too much work" in fallback.reason and fallback.site


def test_strict_raises_only_after_every_piece_has_run(world, monkeypatch):
    monkeypatch.setattr(budget, "FREE", 0)
    monkeypatch.setattr(budget, "FOR_EACH_OP", 0)
    body = Loop(41, step_of(world)), *scattered(world, 100)
    expected = world.stock(*body)
    with pytest.raises(FallbackError, match="takes too much work"):
        Driver(Options(fast=True, strict=True)).run(world.program(*body), world.resources())
    world.assert_holds(expected)
