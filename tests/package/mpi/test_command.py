import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.mpi import BIN, mpiexec

import graphdh
from graphdh.ir.ops import Exchange
from graphdh.ir.program import walk

RUN = [BIN / "graphdh", "run", "--mpi"]
HEAT = Path(__file__).parents[3] / "examples" / "workloads" / "heat.py"
SET_UP = """import os, sys, threading, time
import graphdh
dh = graphdh.create_data_handling((4, 4), parallel=True)
dh.add_array("u")
exchange = dh.synchronization_function(["u"])
"""
PYTHON = [sys.executable]
OUT_OF_STEP = {
    "a collective call on the root alone": (
        RUN,
        'if dh.is_root: dh.max("u")',
        ["rank 0: dh.max('u') at script.py:6", "rank 1: an exchange of 'u' at script.py:7"],
    ),
    "an exit with 0": (
        PYTHON,
        "if dh.world_rank: sys.exit(0)",
        ["rank 0: an exchange of 'u' at script.py:7", "rank 1: the end of the script"],
    ),
    "a collective call on the root, and a barrier of the script's own": (
        RUN,
        'from mpi4py import MPI; dh.max("u") if dh.is_root else MPI.COMM_WORLD.Barrier()',
        ["rank 0: dh.max('u') at script.py:6", "rank 1: the script's Barrier at script.py:6"],
    ),
    "None off the root": (
        RUN,
        'dh.gather_array("u").mean()',
        ["rank 1: the end of the script at script.py:6", "gave None on rank 1", "--as-serial"],
    ),
    "an exception while the other rank sleeps": (
        PYTHON,
        "time.sleep(500) if dh.is_root else int('pump')",
        ["'pump'\ngraphdh: rank 1 of 2 failed"],
    ),
    "SIGTERM to a rank that waits": (
        RUN,
        "time.sleep(500) if dh.is_root else threading.Timer(2, os.kill, (os.getpid(), 15)).start()",
        ["rank 1 of 2 was terminated"],
    ),
}


def test_the_root_writes_one_trace_and_one_report_of_all_ranks(tmp_path):
    outputs = ["-o", "run.json", "-o", "run.perfetto.json", "-o", "run.dot", "--report", "report"]
    script = [HEAT, "--steps", 10, "--size", 9, "--out", "u.npy"]
    done = mpiexec(2, *RUN, "--check", *outputs, *script, cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    assert done.stderr.count("0 errors") == len(done.stdout.splitlines()) == 1
    u = np.random.default_rng(0).random((9, 9))
    for _ in range(10):
        u = u + 0.1 * (sum(np.roll(u, step, axis) for step in (-1, 1) for axis in (0, 1)) - 4 * u)
    np.testing.assert_allclose(np.load(tmp_path / "u.npy"), u, rtol=1e-10)

    root = graphdh.load(tmp_path / "run.json").program
    for program, shape, peer in zip((root, *root.ranks), [(11, 6), (11, 7)], (1, 0), strict=True):
        exchange = next(op for op, _ in walk(program.body) if isinstance(op, Exchange))
        assert program.buffers[0].shape == shape
        assert {copy.peer for copy in exchange.copies} == {None, peer}
    ranks = json.loads((tmp_path / "report").read_text())["ranks"]
    assert [each["executed"]["sent_bytes"] for each in ranks] == [10 * 2 * 11 * 8] * 2
    assert all(r["optimized"]["exchange_bytes"] < r["recorded"]["exchange_bytes"] for r in ranks)
    events = json.loads((tmp_path / "run.perfetto.json").read_text())["traceEvents"]
    assert [e["args"]["name"] for e in events if e["name"] == "process_name"] == [
        "rank 0",
        "rank 1",
    ]


@pytest.mark.parametrize(("command", "line", "said"), OUT_OF_STEP.values(), ids=OUT_OF_STEP)
def test_ranks_that_part_ways_end_the_job_and_say_where_they_stand(tmp_path, command, line, said):
    (tmp_path / "script.py").write_text(f"{SET_UP}{line}\nexchange()\n")
    done = mpiexec(2, *command, "script.py", cwd=tmp_path, seconds=120)
    assert done.returncode != 0
    assert all(each in done.stderr for each in said), done.stderr


def test_too_many_ranks_are_one_error():
    done = mpiexec(2, *RUN, HEAT, "--size", 1)
    assert done.returncode == 2
    assert done.stderr.startswith("graphdh: error: too many ranks")
    assert len(done.stderr.splitlines()) == 1


def test_processes_from_the_launcher_of_another_library_are_an_error(monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    done = subprocess.run([*RUN, HEAT], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (2, "")
    assert "started 4 processes" in done.stderr


def test_a_missing_mpi4py_is_one_error():
    without = "import sys; sys.modules['mpi4py'] = None; from graphdh.cli import main; exit(main())"
    done = mpiexec(2, sys.executable, "-c", without, *RUN[1:], HEAT)
    assert done.returncode == 2
    assert "pip install mpi4py" in done.stderr
    assert len(done.stderr.splitlines()) == 1
