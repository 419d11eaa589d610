import os
import shutil
import signal
import subprocess
import sys
import warnings
from dataclasses import replace

import numpy as np
import pytest
from support.loops import ALWAYS, World, star, weighted_sum

from graphdh.ir.column import Column
from graphdh.ir.ops import Loop
from graphdh.options import Options, UsageError
from graphdh.runtime import libraries
from graphdh.runtime.backends.cpu import CpuBackend
from graphdh.runtime.backends.interface import Code
from graphdh.runtime.driver import Driver
from graphdh.runtime.fallbacks import FallbackError
from graphdh.runtime.interpreter import interpret

AUTO = Options(fast=True)


@pytest.fixture
def world():
    return World((9, 14)).add("u", "v")


@pytest.fixture
def step(world):
    # The values keep growing, so that a lost step shows even after they have evened out.
    launch = world.launch(weighted_sum(star(2)), {"a": 1.0001}, u="u", v="v")
    return world.exchange("u"), launch, world.swap("u", "v")


@pytest.fixture
def cold(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHDH_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "native"


def native_calls(driver):
    return driver.executed["native_kernel_calls"]


def test_the_totals_are_what_really_ran(world, step):
    driver = world.replay(Loop(41, (step[0], *step)))
    assert native_calls(driver) == driver.executed["kernel_calls"] == 41
    assert driver.executed["exchanges"] == driver.executed["swaps"] == 41
    assert driver.executed["exchange_bytes"] < 41 * step[0].nbytes
    [loop] = driver.native
    assert (loop.site, loop.calls, str(loop.strategy)) == (step[1].site, 41, "1 thread")


def test_counts_scalars_and_shapes_need_no_new_library(world, step, monkeypatch):
    world.replay(Loop(20, step))
    monkeypatch.setattr(libraries, "_Build", None)
    other = World((11, 5)).add("u", "v")
    launch = other.launch(weighted_sum(star(2)), {"a": 2}, u="u", v="v")
    assert native_calls(other.replay(launch, Loop(7, (launch, other.swap("u", "v"))))) == 8


def test_one_plan_serves_every_long_count_and_scalar(world, step):
    driver = Driver(ALWAYS)
    for count in (20, 22, 34, 100):
        launch = replace(step[1], scalars=(("a", 1 + 1 / count),))
        world.replay(Loop(count, (step[0], launch, step[2])), driver=driver)
    assert (native_calls(driver), len(driver._forms._kept)) == (176, 1)


@pytest.mark.parametrize("count", [2, 9, 10, 11, 10**9])
def test_repeat_stops_with_every_cell_as_stock_has_it(world, step, count):
    world.replay(Loop(2, step))  # So that no poll is spent on waiting for the compiler.
    driver, polls = Driver(ALWAYS), iter(range(3))
    done = repeated(world, step, driver, count, lambda: next(polls, None) is None)
    assert done == native_calls(driver)
    assert done == count or 0 < done < 10**6


def test_repeat_does_nothing_once_stopped(world, step):
    assert Driver(ALWAYS).repeat(world.program(Loop(9, step)), world.resources(), lambda: 1) == 0


def test_a_brief_loop_is_not_worth_compiling(world, step, cold):
    values = Column(np.linspace(1, 1.1, 30).tobytes())
    launch = replace(step[1], scalars=(("a", values),))
    driver = world.replay(Loop(40, (step[0], launch, step[2])), driver=Driver(AUTO))
    assert (native_calls(driver), driver.fallbacks.listed(), cold.exists()) == (0, [], False)


def test_a_cached_library_is_used_however_brief_the_loop(world, step):
    world.replay(Loop(2, step))
    assert native_calls(world.replay(Loop(3, step), driver=Driver(AUTO))) == 3


def test_a_long_loop_starts_on_stock_kernels_and_goes_on_natively(world, step, cold, monkeypatch):
    monkeypatch.setattr("graphdh.runtime.allowance._SHARE_FOR_WAITING", 0)
    driver = Driver(AUTO)
    for _ in range(2):
        world.replay(Loop(6000, step), driver=driver)
        for _, form in driver._forms._kept.values():
            libraries.wait(form.libraries, 300)
    assert (native_calls(driver), driver.executed["kernel_calls"]) == (6000, 12000)


def repeated(world, step, driver, count, stop):
    """Repeat the step, compare with stock for as many iterations, and return their number."""
    before = {buffer: array.copy(order="K") for buffer, array in world.arrays.items()}
    done = driver.repeat(world.program(Loop(count, step)), world.resources(), stop)
    result, world.arrays = world.arrays, before
    expected = world.stock(Loop(done, step))
    world.arrays = result
    world.assert_holds(expected)
    assert driver.executed["kernel_calls"] == done
    return done


def test_one_repeat_changes_over_to_native_code_when_that_is_built(world, step, cold, monkeypatch):
    monkeypatch.setattr("graphdh.runtime.allowance._SHARE_FOR_WAITING", 0)
    driver = Driver(AUTO)

    def lets_the_compiler_finish():
        polls.append(None)
        for _, form in driver._forms._kept.values() if len(polls) > 4 else ():
            libraries.wait(form.libraries, 300)
        return False

    polls = []
    assert repeated(world, step, driver, 6001, lets_the_compiler_finish) == 6001
    assert 5000 < native_calls(driver) < 6001
    assert driver.outran_compiler


def test_a_loop_that_cannot_afford_planning_still_stops(world, step, monkeypatch):
    monkeypatch.setattr("graphdh.runtime.allowance._SECONDS_TO_PLAN_AN_OP", 1e9)
    driver, polls = Driver(AUTO), iter(range(2))
    assert 0 < repeated(world, step, driver, 10**9 + 1, lambda: next(polls, None) is None) < 100
    assert driver.executed["exchange_bytes"] == driver.executed["exchanges"] * step[0].nbytes


class Interpreting(Code):
    """A back end and its code in one. It takes whole plans that have no scalars."""

    def supports(self, stretch):
        return stretch.whole

    def compile(self, stretch):
        self.plan = stretch.plan
        return self

    def bind(self, run):
        plan = self.plan
        body = [replace(n, count=run.rounds) if n is plan.open_loop else n for n in plan.body]
        return [lambda: interpret(body, run.resources)]


def test_a_new_back_end_gets_what_those_before_it_refuse(world, foreign, monkeypatch):
    monkeypatch.setattr("graphdh.runtime.driver.COMPILING_BACKENDS", (CpuBackend, Interpreting))
    kernel = world.kernels[foreign[1].kernel]
    world.kernels[foreign[1].kernel] = lambda **arrays: kernel(**arrays, a=0.9)
    driver = world.replay(Loop(21, (foreign[0], replace(foreign[1], scalars=()), foreign[2])))
    assert (native_calls(driver), driver.fallbacks.listed()) == (21, [])


def test_importing_the_driver_loads_neither_mpi_nor_pystencils():
    script = "import sys, graphdh.runtime.driver; print({'mpi4py', 'pystencils'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("compiler", "cause"),
    [(None, "there is no C\\+\\+ compiler"), ("echo 'x.cpp: error: full' >&2; exit 1", "full")],
)
def test_without_a_working_compiler_loops_run_with_one_warning(
    world, step, cold, tmp_path, monkeypatch, compiler, cause
):
    if compiler:
        (tmp_path / "g++").write_text(f"#!{shutil.which('sh')}\n{compiler}\n")
        (tmp_path / "g++").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    driver = Driver(ALWAYS)
    with pytest.warns(RuntimeWarning, match=cause) as caught:
        world.replay(Loop(20, step), driver=driver)
        world.replay(Loop(3, step), driver=driver)
        expected = world.stock(Loop(51, step))
        assert driver.repeat(world.program(Loop(51, step)), world.resources(), bool) == 51
    world.assert_holds(expected)
    assert (len(caught), len(driver.fallbacks.listed()), native_calls(driver)) == (1, 1, 0)


def test_a_warning_turned_into_an_error_loses_no_steps(world, step, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        world.replay(Loop(20, step))
    assert "no C++ compiler" in capsys.readouterr().err


@pytest.fixture
def foreign(world, step):
    """A step whose kernel has no code for the host."""
    kernel = replace(step[1].kernel, host_source=None)
    world.kernels[kernel] = world.kernels[step[1].kernel]
    return step[0], replace(step[1], kernel=kernel), step[2]


def test_a_fallback_names_its_line_and_the_remedy(world, foreign):
    [fallback] = world.replay(Loop(20, foreign)).fallbacks.listed()
    assert fallback.site == foreign[1].site
    assert "create it for the CPU" in fallback.reason


def test_a_fault_in_planning_loses_no_steps(world, step, monkeypatch):
    monkeypatch.setattr("graphdh.planning.plan.optimize", None)
    assert "planning failed" in world.replay(Loop(21, step)).fallbacks.listed()[0].reason


def test_options_that_come_later_apply_to_the_same_totals(world, foreign):
    driver = world.replay(Loop(20, foreign))
    driver.reconfigure(replace(ALWAYS, strict=True))
    with pytest.raises(FallbackError):
        driver.run(world.program(Loop(20, foreign)), world.resources())
    assert driver.executed["kernel_calls"] == 40


def test_strict_loses_no_work(world, foreign):
    driver, expected = Driver(replace(ALWAYS, strict=True)), world.stock(Loop(20, foreign))
    with pytest.raises(FallbackError, match=r"script\.py:1"):
        driver.run(world.program(Loop(20, foreign)), world.resources())
    with pytest.raises(FallbackError):
        driver.repeat(world.program(Loop(20, foreign)), world.resources(), bool)
    world.assert_holds(expected)


def test_an_array_that_is_not_as_described_is_left_to_stock(world, step):
    buffer = world.buffers["u"]
    world.arrays[buffer] = np.ascontiguousarray(world.arrays[buffer])
    assert "strides" in world.replay(Loop(20, step)).fallbacks.listed()[0].reason


@pytest.mark.parametrize("setting", ["threads", "depth=-1", "tiles=3", "rows=99999"])
def test_a_bad_forced_strategy_is_refused(setting, monkeypatch):
    monkeypatch.setenv("GRAPHDH_STRATEGY", setting)
    with pytest.raises(UsageError, match="GRAPHDH_STRATEGY"):
        Driver(ALWAYS)


def test_without_spare_memory_nothing_is_padded(world, step, monkeypatch):
    monkeypatch.setenv("GRAPHDH_STRATEGY", "padded=1")
    assert world.replay(Loop(20, step)).native[0].strategy.padded
    monkeypatch.setattr("graphdh.runtime.backends.cpu.workspace.free_bytes", lambda: 1000)
    assert not world.replay(Loop(20, step)).native[0].strategy.padded


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_loops_after_its_parent_used_threads(world, step, monkeypatch):
    monkeypatch.setenv("GRAPHDH_STRATEGY", "threads=2")
    world.replay(Loop(20, step))
    if not (child := os.fork()):
        try:
            signal.alarm(60)
            os._exit(native_calls(world.replay(Loop(20, step))))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 20
