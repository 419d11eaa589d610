"""Handlings, traces, records, the simulated device and the assertions, as released."""

import gc
import inspect
from collections.abc import Sequence

import numpy as np
import pystencils as ps
import pytest
import sympy as sp
from pystencils.datahandling import SerialDataHandling
from pystencils.timeloop import TimeLoop

import graphdh
import graphdh.device
import graphdh.testing
from graphdh import DataTransferKind as Kind
from graphdh.testing import assert_clean, assert_within

SIZE, GPU = (8, 6), ps.Target.CUDA
NAMES = """Communication CustomData DataTransfer DataTransferKind FileAccess Fill Graph
GraphDataHandling GraphdhError HostAccess KernelCall Machine Reduction Swap TimeloopRun
create_data_handling load trace"""
KINDS = """UNKNOWN HOST_ALLOC DEVICE_ALLOC HOST_TO_DEVICE DEVICE_TO_HOST HOST_COMMUNICATION
DEVICE_COMMUNICATION HOST_SWAP DEVICE_SWAP HOST_GATHER DEVICE_GATHER"""
OPTIONS = [
    {},
    {"check": True},
    {"simulate_gpu": True},
    {"fast": True, "compile": "auto"},
    {"fast": True, "compile": "always", "strict": True, "verify": True},
]


def records(dh, kind):
    return [record for record in dh.call_queue if type(record) is kind]


def test_every_name_is_exported():
    assert set(NAMES.split()) <= set(graphdh.__all__) & set(dir(graphdh))
    assert all(callable(getattr(graphdh, name)) for name in NAMES.split())
    assert {"assert_clean", "assert_within"} <= set(graphdh.testing.__all__)


def test_the_factory_has_the_arguments_of_pystencils():
    stock = list(inspect.signature(ps.create_data_handling).parameters)
    assert list(inspect.signature(graphdh.create_data_handling).parameters)[: len(stock)] == stock


def test_the_class_takes_the_arguments_of_its_parent():
    dh = graphdh.GraphDataHandling(
        domain_size=SIZE,
        default_ghost_layers=2,
        default_layout="zyxf",
        periodicity=(True, False),
        default_target=ps.Target.CPU,
    )
    assert isinstance(dh, SerialDataHandling)
    assert dh.add_array("u").shape == (12, 10)
    assert tuple(dh.periodicity) == (True, False)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("way", ["GraphDataHandling", "create_data_handling", "trace"])
def test_each_way_to_record_takes_each_option(way, options, heat, after_ten_steps):
    def simulate(create, **options):
        dh = create(SIZE, periodicity=True, **options)
        heat(dh).run(10)
        np.testing.assert_allclose(dh.gather_array("u"), after_ten_steps, rtol=1e-12)
        return dh

    if way == "trace":
        with graphdh.trace(mpi=False, **options) as recorded:
            simulate(ps.create_data_handling)
    else:
        recorded = simulate(getattr(graphdh, way), **options)
    report = recorded.graph().report(check=False)
    assert report["recorded"]["kernel_calls"] == 10
    if options.get("compile") == "always":
        assert report["executed"]["native_kernel_calls"] == 10


def test_the_innermost_trace_gets_the_handling(heat):
    with graphdh.trace() as outer, graphdh.trace() as inner:
        heat(graphdh.create_data_handling(SIZE, periodicity=True)).run(2)
    assert ("smooth" in str(inner.graph()), "smooth" in str(outer.graph())) == (True, False)


def test_a_checked_trace_prints_its_errors_when_it_ends(heat, capsys):
    with graphdh.trace(check=True):
        dh = ps.create_data_handling(SIZE, periodicity=True)
        problem = heat(dh)
        for _ in range(4):
            dh.run_kernel(problem.smooth)
            dh.swap("u", "v")
    assert "error[stale-ghost]" in capsys.readouterr().err


@pytest.mark.parametrize("fast", [False, True])
def test_a_captured_step_runs_only_when_told(fast, heat, after_ten_steps):
    dh = graphdh.create_data_handling(SIZE, periodicity=True, fast=fast)
    problem = heat(dh)
    with dh.capture() as step:
        problem.step()
    step.run(10)
    np.testing.assert_allclose(dh.gather_array("u"), after_ten_steps, rtol=1e-12)
    with pytest.raises(graphdh.GraphdhError), dh.capture():
        dh.gather_array("u")


def test_a_time_loop_is_one_record(heat, after_ten_steps):
    dh = graphdh.create_data_handling(SIZE, periodicity=True)
    problem = heat(dh)
    loop = dh.create_timeloop(steps=2)
    for name in "uv":
        loop.add_call(dh.synchronization_function([name]), {})
        loop.add_call(problem.smooth, dh.get_kernel_kwargs(problem.smooth))
        dh.swap("u", "v")
    loop.run(10)
    assert isinstance(loop, TimeLoop)
    np.testing.assert_array_equal(dh.gather_array("u"), after_ten_steps)
    (run,) = records(dh, graphdh.TimeloopRun)
    assert (run.timeloop, run.time_steps, run.asts) == (loop, 10, (problem.smooth.kernel,))
    assert sum(isinstance(call, graphdh.KernelCall) for call in run.calls) == 10
    del loop
    gc.collect()
    assert run.timeloop is None


def test_the_call_queue_is_live_and_its_records_have_their_fields(heat, tmp_path):
    dh = graphdh.create_data_handling(SIZE, periodicity=True)
    queue, problem = dh.call_queue, heat(dh)
    u, v = problem.u, problem.v
    scale = ps.create_kernel(ps.Assignment(v.center, sp.Symbol("a") * u.center)).compile()
    problem.exchange()
    (arrays,) = dh.get_kernel_kwargs(scale)
    scale(**arrays, a=0.5)
    dh.swap("u", "v")
    dh.fill("v", 2.0)
    line = inspect.currentframe().f_lineno - 1
    dh.max("u")
    dh.gather_array("u")
    dh.add_custom_data("notes", dict)
    dh.save_all(str(tmp_path / "state"))

    assert isinstance(queue, Sequence) and not hasattr(queue, "append")
    assert queue[0] == graphdh.DataTransfer(u, Kind.HOST_ALLOC)
    assert (queue[1].field, queue[1].kind) == (v, Kind.HOST_ALLOC)
    assert graphdh.DataTransfer(field=u, kind=Kind.HOST_GATHER) in queue
    (swap,), (exchange,) = records(dh, graphdh.Swap), records(dh, graphdh.Communication)
    assert (swap.field, swap.destination, swap.kind) == (u, v, Kind.HOST_SWAP)
    assert (exchange.field, exchange.stencil, exchange.kind) == (u, None, Kind.HOST_COMMUNICATION)
    assert isinstance(swap, graphdh.DataTransfer) and isinstance(exchange, graphdh.DataTransfer)
    (call,), (fill,) = records(dh, graphdh.KernelCall), records(dh, graphdh.Fill)
    assert (call.kernel, call.kwargs["a"], set(call.kwargs)) == (scale, 0.5, {"a", "u", "v"})
    assert (fill.field, fill.value, fill.file, fill.line) == (v, 2.0, __file__, line)
    (access, *_), (custom,) = records(dh, graphdh.HostAccess), records(dh, graphdh.CustomData)
    assert (access.field, access.how, access.writable) == (u, "view", True)
    assert (custom.name, custom.kind) == ("notes", Kind.HOST_ALLOC)
    (largest,), (saved,) = records(dh, graphdh.Reduction), records(dh, graphdh.FileAccess)
    assert (largest.field, largest.operation) == (u, "max")
    assert (saved.fields, saved.how, saved.step) == ((u, v), "save_all", None)
    assert saved.path == str(tmp_path / "state")
    assert "swap u, v" in str(dh)


def test_the_kinds_of_transfer_are_strings():
    kinds = [Kind[name] for name in KINDS.split()]
    assert kinds == KINDS.split()
    assert [kind for kind in kinds if kind.is_alloc()] == ["HOST_ALLOC", "DEVICE_ALLOC"]
    assert [kind for kind in kinds if kind.is_transfer()] == ["HOST_TO_DEVICE", "DEVICE_TO_HOST"]


def test_a_gpu_script_runs_on_the_simulated_device(heat, after_ten_steps):
    dh = graphdh.create_data_handling(SIZE, True, default_target=GPU, simulate_gpu=True)
    problem = heat(dh, GPU)
    dh.to_gpu("u")
    problem.run(10)
    dh.to_cpu("u")
    np.testing.assert_allclose(dh.gather_array("u"), after_ten_steps, rtol=1e-12)
    assert problem.smooth.target == GPU and "__global__" in problem.smooth.code
    assert problem.smooth.launch_config is not None
    kinds = {record.kind for record in dh.call_queue if isinstance(record, graphdh.DataTransfer)}
    assert kinds >= {kind for kind in KINDS.split() if "DEVICE" in kind} - {"DEVICE_GATHER"}
    assert isinstance(dh.gpu_arrays["u"], graphdh.device.DeviceArray)


def test_a_device_array_follows_cupy():
    dh = graphdh.create_data_handling(SIZE, default_target=GPU, simulate_gpu=True)
    a, total = dh.array_handler.to_gpu(np.arange(4.0)), dh.array_handler.zeros(1)
    b = a.copy()
    b.set(np.full(4, 2.0))
    b[:2].fill(1.0)
    b[3:] = a[3:]
    total.fill(5.0)
    result = np.sqrt(a * b + 1).astype(np.float32)
    assert isinstance(result, graphdh.device.DeviceArray) and result.get().dtype == np.float32
    assert b.get().tolist() == [1, 1, 2, 3]
    assert [float(each) for each in (a.sum(), a.min(), a.max(), total[0])] == [6, 0, 3, 5]
    for mixes_sides in (np.asarray, lambda a: a + np.ones(4)):
        with pytest.raises(TypeError):
            mixes_sides(a)


def test_the_assertions_take_a_graph_a_trace_or_a_handling(heat):
    with graphdh.trace(check=True) as trace:
        dh = graphdh.create_data_handling(SIZE, periodicity=True)
        dh.add_array("spare")
        heat(dh).run(10)
    for recorded in (trace, dh, trace.graph()):
        assert_clean(recorded)
        assert_clean(recorded=recorded, notes=True, ignore=["unused-array", "oversized-exchange"])
        assert_within(recorded=recorded, kernel_calls=10, transfer_bytes=0)
        with pytest.raises(AssertionError, match="unused-array"):
            assert_clean(recorded, notes=True)
        with pytest.raises(AssertionError, match="exchange_bytes"):
            assert_within(recorded, exchange_bytes=1)
    with pytest.raises(AssertionError):
        assert_clean(graphdh.create_data_handling(SIZE))
