import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import joblib
import numpy as np
import pystencils as ps
import pytest
from joblib.externals.loky import get_reusable_executor
from pystencils.timeloop import TimeLoop
from support.simulations import Heat, diffusion

import graphdh
from graphdh.ir.coverage import coverage

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def unseen(graph):
    return [note for note in graph.check() if note.code == "unseen" and note.array is None]


def from_an_ended_trace():
    with graphdh.trace():
        return Heat()


@pytest.mark.parametrize(
    ("make", "where", "recorded"),
    [
        (Heat, "a data handling or PatchData from before", 12),
        (from_an_ended_trace, "arrays of no", 5),
    ],
)
def test_calls_on_an_older_handling_are_counted_by_line_beside_the_checked_ones(
    make, where, recorded, tmp_path
):
    older = make()
    with graphdh.trace(check=True) as trace:
        Heat().run(5)
        (arguments,) = older.dh.get_kernel_kwargs(older.diffuse, rate=0.1)
        for _ in range(3):
            diffusion()(**arguments)
        loop = TimeLoop(steps=1)
        loop.add_call(diffusion(), arguments)
        loop.run(4)
    trace.graph().export(tmp_path / "run.json")
    for graph in (trace.graph(), graphdh.load(tmp_path / "run.json")):
        assert str(coverage(graph.program)).startswith("5 kernel calls checked, 7 not checked")
        assert [(note.site.text, note.count) for note in unseen(graph)] == [
            ("diffusion()(**arguments)", 3),
            ("loop.run(4)", 4),
        ]
        assert f"3 kernel calls ran on {where}" in graph.report()["unseen"][-2]["reason"]
        assert graph.report()["recorded"]["kernel_calls"] == recorded


def test_following_the_advice_records_the_calls():
    early = Heat()
    with graphdh.trace(check=True) as missed:
        early.run(2)
    with graphdh.trace(check=True) as recorded:
        Heat().run(2)
    (note,) = unseen(missed.graph())
    assert "make it while graphdh records" in note.help
    assert (note.count, unseen(recorded.graph())) == (2, [])


def test_the_compiler_and_an_exchange_on_the_device_leave_no_gap():
    with graphdh.trace(simulate_gpu=True, fast=True, compile="always", verify=True) as trace:
        dh = ps.create_data_handling((4, 4), periodicity=True, default_target=ps.Target.CUDA)
        u = dh.add_array("u")
        dh.fill("u", 1.0, ghost_layers=True)
        kernel = ps.create_kernel(ps.Assignment(u.center, 2 * u.center), target=ps.Target.CUDA)
        double, exchange = kernel.compile(), dh.synchronization_function(["u"])
        for _ in range(6):
            exchange()
            dh.run_kernel(double)
    assert str(coverage(trace.graph().program)) == "6 kernel calls checked, 0 not checked"


def test_a_kernel_that_was_not_analysed_is_not_counted_as_checked():
    u = ps.fields("u: float64[2D]")
    config = ps.CreateKernelConfig()
    config.cpu.loop_blocking = (2, 2)
    early = ps.create_kernel(ps.Assignment(u.center, 1), config).compile()
    early.kernel.metadata.clear()  # as if no recording had been going on when it was made
    with graphdh.trace() as trace:
        heat = Heat().run(2)
        heat.dh.run_kernel(early)
    assert str(coverage(trace.graph().program)).startswith(
        "2 kernel calls checked, 1 not checked (1 of kernels that could not be analysed)"
    )


def pool():
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as workers:
        workers.map(abs, range(3), chunksize=1)


def executor():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as workers:
        workers.submit(abs, 1).result()


def parallel():
    joblib.Parallel(2)(joblib.delayed(abs)(n) for n in range(2))
    get_reusable_executor().shutdown()


def fork():
    os.waitpid(os.fork() or os._exit(0), 0)


@pytest.mark.parametrize("start", [pool, executor, parallel, fork])
def test_child_processes_are_named_once_at_the_scripts_line(start):
    stock = multiprocessing.process.BaseProcess.start
    with graphdh.trace() as trace:
        start()
    (note,) = trace.graph().check()
    assert (note.code, note.file) == ("unseen", __file__)
    assert "child processes" in note.message
    assert multiprocessing.process.BaseProcess.start is stock


def test_an_inner_trace_is_a_gap_in_the_outer_one_alone():
    with graphdh.trace() as outer, graphdh.trace() as inner:
        Heat().run(2)
    assert "own graphdh.trace()" in coverage(outer.graph().program).why_empty
    assert unseen(inner.graph()) == []


def test_a_graph_without_kernel_calls_gets_a_note_and_no_exception():
    dh = graphdh.create_data_handling((4, 4))
    dh.add_array("u", dtype=np.float32)
    assert "no kernel call was recorded" in unseen(dh.graph())[0].message
