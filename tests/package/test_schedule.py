"""Schedules of recorded scripts, run on real kernels."""

import json
import os
import random
import subprocess
import sys
from dataclasses import replace
from functools import cache
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import pystencils as ps
import pytest
from support import programs
from support.timetables import SLOW, device_heat, predecessors

import graphdh
from graphdh.adapters.gpu.simulation import SimulatedHandler
from graphdh.device import DeviceArray
from graphdh.ir import ops
from graphdh.ir.buffer import Side
from graphdh.ir.passes.pipeline import optimize
from graphdh.ir.program import Program, walk
from graphdh.ir.resolve import Names
from graphdh.runtime.interpreter import interpret
from graphdh.runtime.resources import Resources
from graphdh.schedule import schedule

BOUNDS = [[ps.TypedSymbol(f"{end}{axis}", "int64") for end in ("first", "stop")] for axis in (0, 1)]


def initial(buffer):
    return np.random.default_rng(len(buffer.array)).random(buffer.shape)


@cache
def recorded():
    """Two coupled fields on the device. Gives the program, its kernels on any box, and the end."""
    with graphdh.trace(simulate_gpu=True) as trace:
        dh = ps.create_data_handling((9, 7), periodicity=True, default_target=ps.Target.CUDA)
        c, mu, c_next = map(dh.add_array, ("c", "mu", "c_next"))
        updates = {
            "potential": ps.Assignment(mu.center, c[1, 1] - c[-1, 0] * c[0, -1]),
            "transport": ps.Assignment(c_next.center, c.center + (mu[0, 1] - mu[-1, -1]) / 4),
        }
        potential, transport = (
            ps.create_kernel(update, target=ps.Target.CUDA, function_name=name).compile()
            for name, update in updates.items()
        )
        exchange_c, exchange_mu = (dh.synchronization_function([name]) for name in ("c", "mu"))
        for name, array in dh.cpu_arrays.items():
            array[...] = np.random.default_rng(len(name)).random(array.shape)
        del array
        for _ in range(5):
            dh.all_to_gpu()
            exchange_c()
            dh.run_kernel(potential)
            exchange_mu()
            dh.run_kernel(transport)
            dh.swap("c", "c_next")
            dh.all_to_cpu()
        program = trace.graph().program
        result = {name: array.copy() for name, array in dh.cpu_arrays.items()}
    box = tuple(slice(*bounds) for bounds in BOUNDS)
    on_any_box = {
        name: ps.create_kernel(update, iteration_slice=box).compile()
        for name, update in updates.items()
    }
    return program, on_any_box, result


def outcome(program, sequence):
    """The host's arrays after the ops have run. A launch visits just the cells of its space."""
    on_any_box = recorded()[1]
    memory = {buffer: np.asfortranarray(initial(buffer)) for buffer in program.buffers}
    arrays = {b: DeviceArray(a * np.nan) if b.side is Side.DEVICE else a for b, a in memory.items()}

    def bounded(op):
        if not isinstance(op, ops.Launch):
            return op
        ends = (end for axis in op.space for end in (axis.start, axis.stop))
        names = (symbol.name for pair in BOUNDS for symbol in pair)
        return replace(op, scalars=tuple(zip(names, ends, strict=True)))

    def on_device(kernel):
        def run(**given):
            on_host = {k: v.get(order="F") for k, v in given.items() if isinstance(v, DeviceArray)}
            kernel(**given | on_host)
            for name, array in on_host.items():
                given[name].set(array)

        return run

    names, kernels = Names(), {}
    for op, times in walk(program.body):
        for _ in range(times):
            names.apply(op)
        if isinstance(op, ops.Launch):
            kernels[op.kernel] = on_device(on_any_box[op.kernel.name])
    interpret(map(bounded, sequence), Resources(arrays, kernels, SimulatedHandler(0)))
    return {name.array: memory[b] for name, b in names.buffers.items() if name.side is Side.HOST}


def orders(placed):
    """As they start, and two others that the lanes and the waits allow."""
    graph = nx.DiGraph((a, b) for b, before in enumerate(predecessors(placed)) for a in before)
    graph.add_nodes_from(range(len(placed.placements)))
    shuffled = {node: random.Random(node).random() for node in graph}
    for rank in (lambda node: node, lambda node: -node, shuffled.get):
        yield [placed.placements[n].op for n in nx.lexicographical_topological_sort(graph, rank)]


@pytest.mark.parametrize("optimised", [False, True], ids=["recorded", "optimised"])
@pytest.mark.parametrize(("split", "streams"), [(False, 2), (True, 1), (True, 3)])
def test_running_the_ops_as_scheduled_gives_the_recorded_result(optimised, split, streams):
    program, _, expected = recorded()
    program = optimize(program).program if optimised else program
    placed = schedule(program, streams=streams, split=split, model=SLOW)
    assert sum(each.part == "interior" for each in placed.placements) == 10 * split
    assert [each.recorded for each in placed.placements] != list(range(placed.executions))
    for order in orders(placed):
        for name, array in outcome(program, order).items():
            np.testing.assert_allclose(array, expected[name], rtol=0, atol=1e-13)


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_show_and_leave_the_same_in_the_scheduled_orders(seed):
    program = programs.random_program(seed).program
    expected, placed = programs.run(program), schedule(program, split=False, limit=10**6)
    for order in orders(placed):
        found = programs.run(Program(tuple(order)))
        assert programs.shows_the_same(found, expected)
        for buffer, array in found.arrays.items():
            np.testing.assert_array_equal(array, expected.arrays[buffer])


def test_without_one_slab_of_a_rim_the_result_differs():
    program, _, expected = recorded()
    placed = list(schedule(program, split=True).placements)
    placed.remove(next(each for each in placed if each.part == "rim"))
    assert not np.allclose(outcome(program, [each.op for each in placed])["c"], expected["c"])


def test_optimising_a_naive_port_shortens_its_schedule():
    graph = graphdh.Graph(recorded()[0])
    assert graph.optimize().schedule().makespan < graph.schedule().makespan / 1.5


def test_it_prints_its_figures_and_shows_as_a_chart():
    placed = schedule(device_heat(2), model=SLOW, split=False)
    assert str(placed).splitlines()[:6] == [
        "makespan      487 µs",
        "lower bound   485 µs",
        "critical path 474 µs",
        "one by one    638 µs",
        "peak memory   1.15 kB",
        "covers        the whole run, 9 ops",
    ]
    assert "  2     82 µs     85 µs  stream 0  exchange u, after #0" in repr(placed)
    assert "487 µs" in ElementTree.fromstring(placed._repr_svg_()).itertext()


def test_it_exports_itself_with_its_own_options(tmp_path):
    placed = schedule(device_heat(), streams=5, split=True)
    placed.export(tmp_path / "run.schedule.svg")
    placed.export(str(tmp_path / "run.perfetto.json"))
    assert ">stream 4<" in (tmp_path / "run.schedule.svg").read_text(encoding="utf-8")
    events = json.loads((tmp_path / "run.perfetto.json").read_bytes())["traceEvents"]
    assert {"name": "stream 4"} in [event.get("args") for event in events]
    with pytest.raises(graphdh.GraphdhError, match=r"use \.schedule\.svg or \.perfetto\.json"):
        placed.export(tmp_path / "run.png")


def test_the_files_do_not_depend_on_the_hash_seed(tmp_path):
    graphdh.Graph(recorded()[0]).export(tmp_path / "run.json")
    suffixes = (".schedule.svg", ".perfetto.json", ".cu")
    for seed in "12":
        outputs = [f"-o{seed}{suffix}" for suffix in suffixes]
        command = [sys.executable, "-m", "graphdh", "export", "run.json", *outputs]
        subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": seed}, check=True)
    for suffix in suffixes:
        assert (tmp_path / f"1{suffix}").read_bytes() == (tmp_path / f"2{suffix}").read_bytes()
