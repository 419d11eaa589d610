import copy
import gc
import inspect
import pickle
import weakref
from importlib.util import find_spec

import numpy as np
import pystencils as ps
import pytest
from pystencils.datahandling import SerialDataHandling
from pystencils.slicing import get_periodic_boundary_functor
from support.devices import device  # noqa: F401
from support.simulations import SHAPE, Heat, diffusion

import graphdh
from graphdh import DataTransferKind as Kind
from graphdh.adapters.gpu.simulation import SimulatedHandler


def recorded(**options):
    return Heat(graphdh.create_data_handling, **options)


def lines(dh):
    return str(dh.graph()).splitlines()


def test_it_is_a_serial_data_handling_with_stocks_signatures():
    assert isinstance(graphdh.GraphDataHandling(SHAPE), SerialDataHandling)
    for mine, stock in (
        (graphdh.GraphDataHandling, SerialDataHandling),
        (graphdh.create_data_handling, ps.create_data_handling),
    ):
        expected = [(p.name, p.default) for p in inspect.signature(stock).parameters.values()]
        actual = [(p.name, p.default) for p in inspect.signature(mine).parameters.values()]
        assert actual[: len(expected)] == expected


def test_recording_changes_no_bit():
    assert (recorded().run(9).state() == Heat().run(9).state()).all()


def test_a_plain_loop_stands_once():
    assert lines(recorded().run(1000).dh)[-4:] == [
        "loop 1000:",
        "  exchange u (224 B)",
        "  kernel diffuse u -> v rate=0.1",
        "  swap u, v",
    ]


def test_records_hold_the_call_and_the_users_line():
    heat = recorded()
    dh, u, v = heat.dh, heat.dh.fields.u, heat.dh.fields.v
    start, line = len(dh.call_queue), inspect.currentframe().f_lineno
    heat.exchange()
    dh.run_kernel(heat.diffuse, rate=0.25)
    dh.swap("u", "v")
    dh.fill("v", 2)
    dh.gather_array("u")
    calls = dh.call_queue[start:]
    assert calls == [
        graphdh.Communication(u, Kind.HOST_COMMUNICATION, None),
        graphdh.KernelCall(heat.diffuse, {"rate": 0.25}),
        graphdh.Swap(u, Kind.HOST_SWAP, v),
        graphdh.Fill(v, 2.0),
        graphdh.DataTransfer(u, Kind.HOST_GATHER),
    ]
    assert [(call.file, call.line - line) for call in calls] == [(__file__, n) for n in range(1, 6)]
    assert dh.call_queue[0] == graphdh.DataTransfer(u, Kind.HOST_ALLOC)


def test_device_calls_have_the_devices_kinds(device):  # noqa: F811
    dh = ps.create_data_handling(SHAPE, periodicity=True, default_target=ps.Target.GPU)
    dh.add_array("u"), dh.add_array_like("v", "u", cpu=False)
    dh.fill("u", 1.0)
    dh.synchronization_function(["u"])()
    dh.swap("u", "v")
    dh.all_to_cpu()
    kinds = [getattr(call, "kind", None) for call in dh.call_queue]
    assert kinds == [
        *(Kind.HOST_ALLOC, Kind.DEVICE_ALLOC, Kind.DEVICE_ALLOC, None, Kind.HOST_TO_DEVICE),
        *(Kind.DEVICE_COMMUNICATION, Kind.DEVICE_SWAP, Kind.DEVICE_TO_HOST),
    ]
    assert [kind for kind in Kind if kind.is_alloc()] == kinds[:2]
    assert [kind for kind in Kind if kind.is_transfer()] == [kinds[4], kinds[7]]


def test_without_a_gpu_the_error_names_the_flag():
    if find_spec("cupy"):
        pytest.skip("CuPy is installed")
    dh = graphdh.create_data_handling(SHAPE, default_target=ps.Target.CUDA)
    with pytest.raises(NotImplementedError, match="--simulate-gpu"):
        dh.add_array("u")


def test_a_direct_call_is_recorded_and_holds_its_arrays_weakly():
    heat, other = recorded(), np.zeros((9, 7), order="F")
    heat.diffuse(u=heat.dh.cpu_arrays["u"], v=other, rate=0.5)
    *_, call = (c for c in heat.dh.call_queue if isinstance(c, graphdh.KernelCall))
    assert call.kwargs["v"] is other
    assert np.shares_memory(call.kwargs["u"], heat.dh.cpu_arrays["u"])
    del other
    assert call.kwargs["v"] is None


def test_a_kernel_on_two_handlings_runs_once_and_is_in_both_queues():
    first, second = recorded(), recorded()
    source, target = first.dh.cpu_arrays["u"], second.dh.cpu_arrays["u"]
    first.diffuse(u=source, v=target, rate=0.0)
    assert (target[1:-1, 1:-1] == source[1:-1, 1:-1]).all()
    for heat in (first, second):
        assert sum(isinstance(call, graphdh.KernelCall) for call in heat.dh.call_queue) == 1


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize(
    "mistake",
    [
        lambda heat: heat.dh.run_kernel(heat.diffuse),
        lambda heat: heat.dh.run_kernel(heat.diffuse, rate=None),
        lambda heat: heat.dh.run_kernel(diffusion("u", "single"), rate=0.1),
        lambda heat: heat.dh.run_kernel(heat.diffuse, rate=0.1, v=np.zeros((3, 3))),
        lambda heat: heat.dh.swap("u", "missing"),
        lambda heat: heat.dh.fill("u", "text"),
        lambda heat: heat.dh.add_array("u"),
        lambda heat: heat.dh.synchronization_function(["u"], "Q9"),
    ],
)
def test_a_mistake_raises_stocks_error_at_its_line(mistake, fast):
    stock, mine = Heat(), recorded(fast=fast)
    for heat in (stock, mine):
        heat.dh.add_array("single", dtype=np.float32)
    with pytest.raises((KeyError, TypeError, ValueError)) as expected:
        mistake(stock.run(3))
    with pytest.raises(expected.type) as raised:
        mistake(mine.run(3))
    assert str(raised.value) == str(expected.value)
    assert (mine.state() == stock.state()).all()


@pytest.mark.parametrize("periodicity", [True, False, (False, True, True)])
@pytest.mark.parametrize(
    ("layers", "values", "layout"), [(1, 1, "SoA"), (2, 3, "AoS"), (3, (2, 2), "numpy")]
)
def test_an_exchange_is_stocks(periodicity, layers, values, layout):
    results = []
    for create in (ps.create_data_handling, graphdh.create_data_handling):
        dh = create((4, 2, 5), periodicity, layout, default_ghost_layers=layers)
        field = dh.add_array("f", values)
        dh.cpu_arrays["f"][...] = np.random.default_rng(0).random(field.shape)
        dh.synchronization_function("f")()
        results.append(dh.cpu_arrays["f"])
    assert (results[0] == results[1]).all()


def test_a_custom_functor_runs_and_is_a_barrier():
    stock, mine = Heat(), recorded()
    stock.exchange()
    mine.dh.synchronization_function(["u"], functor=get_periodic_boundary_functor)()
    assert lines(mine.dh)[-1] == "opaque 'custom exchange functor' u -> u"
    assert (mine.state() == stock.state()).all()


def test_swapping_unlike_arrays_changes_what_a_line_means():
    dh = graphdh.create_data_handling(SHAPE, periodicity=True)
    dh.add_array("a"), dh.add_array("b", 2)
    exchange = dh.synchronization_function(["a"])
    for _ in range(4):
        exchange()
        dh.swap("a", "b")
    assert dh.graph().report()["recorded"]["exchange_bytes"] == 2 * 224 + 2 * 448


def test_its_str_is_a_short_listing():
    heat = recorded().run(50)
    assert "loop 50:" in str(heat.dh)
    for index in range(100):
        heat.dh.add_array(f"a{index}")
    assert len(str(heat.dh).splitlines()) < 45


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda dh: pickle.loads(pickle.dumps(dh))])
def test_a_copy_has_the_values_and_a_life_of_its_own(duplicate):
    heat = recorded(fast=True).run(5)
    duplicated = duplicate(heat.dh)
    assert (duplicated.cpu_arrays["u"] == Heat().run(5).dh.cpu_arrays["u"]).all()
    duplicated.fill("u", 0.0)
    duplicated.run_kernel(heat.diffuse, rate=0.1)
    assert isinstance(duplicated.call_queue[-1], graphdh.KernelCall)
    assert heat.dh.min("u") > 0


def test_a_deep_copy_shares_arrays_as_the_original_does():
    dh = recorded().dh
    duplicated, view = copy.deepcopy((dh, dh.cpu_arrays["u"]))
    assert duplicated.cpu_arrays["u"] is view


def test_a_copy_of_a_traced_handling_is_stocks_once_the_trace_is_over():
    with graphdh.trace():
        dh = SerialDataHandling(SHAPE, array_handler=SimulatedHandler(0))
        dh.add_array("u")
        dh.fill("u", 3.0)
    duplicated = copy.deepcopy(dh)
    assert type(duplicated) is SerialDataHandling
    assert duplicated.max("u") == 3.0


@pytest.mark.parametrize("fast", [False, True])
def test_a_local_handling_is_freed_when_deleted(fast):
    with graphdh.trace(fast=fast):
        dh, unnamed = Heat().dh, diffusion().kernel.compile()
        memory = weakref.ref(dh.cpu_arrays["u"].base.memory.array)
        dh.run_kernel(unnamed, rate=0.1)
        del dh
        assert memory() is None


def test_the_collector_may_drop_a_handling_at_any_moment():
    with graphdh.trace(check=True):
        heat, thresholds = Heat(), gc.get_threshold()
        try:
            for allocations in range(1, 60):
                gc.collect(0)
                dropped = Heat()
                dropped.cycle, dropped.view = dropped, dropped.dh.cpu_arrays["u"]
                del dropped
                gc.set_threshold(gc.get_count()[0] + allocations, 1, 10**6)
                heat.step()
        finally:
            gc.set_threshold(*thresholds)
    assert (heat.state() == Heat().run(59).state()).all()


@pytest.mark.parametrize("fast", [False, True])
def test_a_single_precision_scalar_is_not_taken_for_the_double_before_it(fast):
    stock, mine = Heat(), recorded(fast=fast)
    for heat in (stock, mine):
        for rate in [0.1] * 9 + [np.float32(0.1)] * 9:
            heat.step(rate)
    np.testing.assert_allclose(mine.state(), stock.state(), rtol=1e-13)


def test_a_trace_keeps_no_dropped_array_alive():
    with graphdh.trace(check=True) as trace:
        heat = Heat().run(3)
        heat.diffuse(**heat.dh.get_kernel_kwargs(heat.diffuse, rate=0.1)[0])
        memory = weakref.ref(heat.dh.cpu_arrays["u"].base.memory.array)
        gc.disable()
        try:
            del heat
            assert memory() is None
        finally:
            gc.enable()
    assert "loop 3:" in str(trace.graph())
