"""All that can be asked of a graph, with passes and exporters of one's own, as released."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import networkx as nx
import pystencils as ps
import pytest

import graphdh
from graphdh.ir import ops
from graphdh.ir.dataflow import dependency_dag, rolled_graph, unrolled_graph

FORMAT_1 = Path(__file__).parents[1] / "ir" / "traces" / "version-1.json"
FORMATS = {
    ".json": b'"graphdh-trace"',
    ".txt": b"kernel advect",
    ".svg": b"advect",
    ".png": b"\x89PNG",
    ".pdf": b"%PDF",
    ".dot": b"digraph",
    ".mmd": b"flowchart",
    ".html": b"advect",
    ".graphml": b"<graphml",
    ".csv": b"kernel,advect",
    ".schedule.svg": b"stream 0",
    ".perfetto.json": b"traceEvents",
    ".cpp": b"graphdh_set_scalar",
    ".cu": b"graphdh_error",
}
CODES = """stale-ghost stale-host stale-device lost-write uninitialized-read ghost-too-thin
out-of-bounds aliased-arguments wrong-side-swap stale-binding redundant-transfer redundant-exchange
oversized-exchange dead-kernel unused-array unseen"""
PASSES = """redundant-transfers hoist-uploads redundant-exchanges hoist-exchanges dead-kernels
dead-transfers sink-downloads dead-exchanges trim-exchanges share-buffers"""
OPS = "Allocate Bind Swap Fill Transfer Exchange Launch View HostCall CustomData Opaque"
TOTALS = "kernel_calls uploads downloads transfer_bytes exchanges exchange_bytes swaps peak_bytes"
OP_ATTRIBUTES = "kind label side bytes file line seconds peers count index loops op"
COLUMNS = """index kind label side count bytes seconds file line reads writes loop depth total_bytes
total_seconds cells operations bytes_per_second updates_per_second source"""


def words(text):
    return set(text.split())


def kernel_calls(graph):
    return graph.report()["recorded"]["kernel_calls"]


@pytest.fixture(scope="module")
def graph(heat):
    """A GPU port that moves its array in each of ten steps."""
    with graphdh.trace(simulate_gpu=True, check=True) as trace:
        dh = ps.create_data_handling((8, 6), periodicity=True, default_target=ps.Target.CUDA)
        problem = heat(dh, ps.Target.CUDA)
        for _ in range(10):
            dh.to_gpu("u")
            problem.step()
            dh.to_cpu("u")
        dh.gather_array("u")
    return trace.graph()


@pytest.fixture(scope="module")
def faulty(heat):
    with graphdh.trace(check=True) as trace:
        dh = ps.create_data_handling((8, 6), periodicity=True)
        problem = heat(dh)
        dh.add_array("spare")
        dh.add_array("hidden")  # graphdh: ignore
        dh.add_array("named")  # graphdh: ignore[stale-ghost, unused-array:named]
        for _ in range(10):
            dh.run_kernel(problem.smooth)
            dh.swap("u", "v")
    return trace.graph()


def test_a_graph_prints_its_loop_once_and_survives_saving(graph, tmp_path):
    assert isinstance(graph, graphdh.Graph)
    assert "loop 10:\n  upload u -> u.d" in str(graph)
    graph.export(path=tmp_path / "run.json")
    assert str(graphdh.load(path=str(tmp_path / "run.json"))) == str(graph)
    with pytest.raises(graphdh.GraphdhError):
        graph.export(tmp_path / "run.unknown")


def test_graphs_findings_and_schedules_display_in_jupyter(graph):
    assert "<svg" in graph._repr_svg_() and "<svg" in graph.schedule()._repr_svg_()
    assert "redundant-transfer" in graph.check()._repr_html_()


def test_findings_have_their_attributes(faulty):
    findings = faulty.check()
    (error,), (note,) = findings.errors, findings.notes
    assert list(findings) == [findings[0], findings[1]] == [error, note]
    assert (error.code, error.severity, error.array) == ("stale-ghost", "error", "u")
    assert (error.file, error.count, error.first_step) == (__file__, 9, 1)
    assert "run_kernel" in Path(error.file).read_text("utf-8").splitlines()[error.line - 1]
    assert all(text in str(error) for text in (error.message, error.cause, error.cells, error.help))
    assert (note.severity, note.array, note.wasted_bytes) == ("note", "spare", 640)


def test_each_code_can_be_ignored(faulty):
    assert len(faulty.check(ignore=CODES.split())) == 0
    assert not faulty.check(ignore=["stale-ghost:u"]).errors
    assert faulty.check(ignore=["stale-ghost:v"]).errors


def test_the_report_has_its_keys(graph, heat):
    report = graph.report(check=True)
    assert words("code severity array file line count message") <= report["findings"][0].keys()
    assert all(words(TOTALS) <= report[key].keys() for key in ("recorded", "optimized", "executed"))
    assert (report["recorded"]["uploads"], report["optimized"]["uploads"]) == (10, 1)
    assert (report["executed"]["native_kernel_calls"], report["fallbacks"]) == (0, [])
    assert graph.report(check=False)["findings"] == []

    dh = graphdh.create_data_handling((8, 6), periodicity=True, fast=True)
    problem = heat(dh)
    by_hand = dh.synchronization_function(["u"], functor=lambda *_, **__: lambda array: None)
    for _ in range(50):
        by_hand()
        problem.step()
    report = json.loads(json.dumps(dh.graph().report()))
    assert all(
        words("reason file line") <= report[key][0].keys() for key in ("fallbacks", "unseen")
    )


def test_each_pass_runs_by_name_and_tells_its_changes(graph):
    assert all(kernel_calls(graph.optimize([name], outputs=["u"])) == 10 for name in PASSES.split())
    (change,) = graph.optimize(passes=["hoist-uploads"], outputs=None).changes
    assert (change.pass_name, change.site.file) == ("hoist-uploads", __file__)
    assert (change.times_before, change.times_after) == (10, 1)
    assert (change.bytes_before, change.bytes_after, change.bytes_saved) == (6400, 640, 5760)
    assert "'u'" in str(change.subject)
    assert change.description in str(change) and change.advice in str(change)


def test_a_function_or_an_object_is_a_pass(graph):
    def no_final_output(program):
        kept = (op for op in program.body if not isinstance(op, ops.HostCall))
        return replace(program, body=tuple(kept))

    class WithoutKernels:
        name = "without-kernels"

        def apply(self, program, at_end):
            self.at_end = at_end
            return replace(program, body=tuple(self.kept(program.body)))

        def kept(self, body):
            for node in body:
                if isinstance(node, ops.Loop):
                    yield replace(node, count=node.count, body=tuple(self.kept(node.body)))
                elif not isinstance(node, ops.Launch):
                    yield node

    better = graph.optimize([no_final_output, "dead-transfers"], outputs=[])
    assert "gather_array" in str(graph) and "gather_array" not in str(better)
    better = graph.optimize([mine := WithoutKernels()], outputs=["u"])
    assert (kernel_calls(better), better.changes[0].pass_name) == (0, "without-kernels")
    assert any(not cells for cells in mine.at_end.values())


def test_ops_tell_their_effects_and_kernels(graph):
    (loop,) = (node for node in graph.program.body if isinstance(node, ops.Loop))
    (launch,) = (op for op in loop.body if isinstance(op, ops.Launch))
    source, target = launch.effects
    assert (loop.count, launch.unseen) == (10, None)
    assert source.must_read == source.may_read and not source.may_write
    assert target.must_write == target.may_write and target.must_write.size == 48
    assert all(isinstance(each, ops.Argument) and not each.outside for each in launch.arguments)
    kernel = launch.kernel
    assert (kernel.name, kernel.bytes_per_cell, len(kernel.stencil)) == ("smooth", 16, 5)
    assert kernel.operations >= 4 and "u[1,0]" in kernel.formula[0]


def test_the_rolled_graph_has_its_attributes(graph):
    flow = graph.to_networkx()
    assert isinstance(flow, nx.MultiDiGraph) and list(flow) == list(rolled_graph(graph.program))
    assert [(loop["count"], loop["steps"]) for loop in flow.graph["loops"]] == [(10, None)]
    (name,) = (name for name, kind in flow.nodes(data="kind") if kind == "kernel")
    kernel, result = flow.nodes[name], flow.nodes[f"{name}.1"]
    assert words(OP_ATTRIBUTES) <= kernel.keys() and name == f"op{kernel['index']}"
    assert (kernel["label"], kernel["side"], kernel["count"]) == ("smooth", "device", 10)
    assert words("kind label array side version buffers cells bytes loops") <= result.keys()
    assert (result["kind"], result["array"], result["bytes"]) == ("data", "v", 384)
    edges = [edge for _, _, edge in flow.edges(data=True)]
    assert all(words("kind array side cells bytes distance loop") <= each.keys() for each in edges)
    assert any(each["kind"] == "read-after-write" and each["distance"] == 1 for each in edges)


def test_the_unrolled_graphs_are_acyclic(graph):
    flow = graph.unrolled()
    kernels = [node for node in flow.nodes.values() if node["kind"] == "kernel"]
    assert [tuple(node["iteration"]) for node in kernels] == [(step,) for step in range(10)]
    assert nx.is_directed_acyclic_graph(flow)
    assert len(unrolled_graph(graph.program, limit=200_000)) == len(flow)
    with pytest.raises(graphdh.GraphdhError):
        unrolled_graph(graph.program, limit=5)

    resolved = graph.optimize([]).program.body
    (loop,) = (node for node in resolved if isinstance(node, ops.Loop))
    dag = dependency_dag(loop.body)
    assert list(dag) == list(range(len(loop.body)))
    assert "read-after-write" in dag.edges[0, 1]["kinds"]


def test_the_table_has_its_columns(graph, tmp_path):
    table = graph.to_dataframe()
    assert words(COLUMNS) <= set(table.columns)
    assert table[(table.kind == "kernel") & (table.depth > 0)].cells.tolist() == [48]
    graph.export(tmp_path / "ops.csv")
    assert next(csv.reader((tmp_path / "ops.csv").read_text("utf-8").splitlines())) == list(table)


def test_a_schedule_takes_its_options_and_has_its_attributes(graph, tmp_path):
    parts = ("host", "device", "link", "network")
    model = graphdh.Machine(
        **{f"{part}_latency": 1e-6 for part in parts},
        **{f"{part}_bandwidth": 1e9 for part in parts},
        host_flops=1e9,
        device_flops=1e9,
    )
    placed = graph.schedule(streams=1, split=False, model=model, limit=2000)
    bounds = placed.critical_seconds, placed.lower_bound, placed.makespan, placed.serial_seconds
    assert bounds == pytest.approx(sorted(bounds)) and min(bounds) > 0
    assert placed.whole and placed.estimate == pytest.approx(placed.makespan)
    assert placed.executions >= len(placed.placements) >= len(placed.critical_path) > 0
    assert placed.peak_bytes == max(host + device for _, host, device in placed.memory)
    assert {"upload", "download", "stream 0"} <= set(map(str, placed.lanes))
    kernel = next(each for each in placed.placements if isinstance(each.op, ops.Launch))
    assert (kernel.name, str(kernel.lane), kernel.part) == ("smooth", "stream 0", None)
    assert all(
        placed.placements[other].end <= each.start < each.end
        for each in placed.placements
        for other in each.waits
    )
    assert not graph.schedule(2, limit=20).whole and "stream 0" in str(placed)
    for name in ("run.schedule.svg", "run.perfetto.json"):
        placed.export(tmp_path / name)
    assert {"traceEvents", "otherData"} <= json.loads((tmp_path / name).read_bytes()).keys()


def test_an_installed_exporter_serves_its_suffix(graph, tmp_path, monkeypatch):
    (tmp_path / "released_exporter.py").write_text(
        "from graphdh.ir.dataflow import rolled_graph\n"
        "def export(program):\n"
        "    nodes = rolled_graph(program).nodes.values()\n"
        "    return ''.join(n['label'] for n in nodes if n['kind'] == 'kernel')\n"
    )
    metadata = tmp_path / "released_exporter-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: released-exporter\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(
        "[graphdh.exporters]\nkernels.txt = released_exporter:export\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    graph.export(tmp_path / "run.kernels.txt")
    assert (tmp_path / "run.kernels.txt").read_text() == "smooth"


def test_a_format_1_trace_opens_with_every_kind_of_op():
    saved = graphdh.load(FORMAT_1)
    nodes = [node for node in saved.to_networkx().nodes.values() if node["kind"] != "data"]
    assert {type(node["op"]) for node in nodes} == {getattr(ops, name) for name in OPS.split()}
    assert kernel_calls(saved) == kernel_calls(saved.optimize()) == 30


def test_a_format_1_trace_checks():
    findings = graphdh.load(FORMAT_1).check()
    assert not findings.errors
    assert {(each.code, each.line) for each in findings.notes} >= {
        ("oversized-exchange", 18),
        ("redundant-transfer", 22),
        ("redundant-transfer", 23),
        ("unseen", 26),
    }


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_format_1_trace_exports(suffix, tmp_path):
    graphdh.load(FORMAT_1).export(tmp_path / f"run{suffix}")
    assert FORMATS[suffix] in (tmp_path / f"run{suffix}").read_bytes()
