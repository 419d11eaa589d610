"""The commands, their flags and the environment variables, as released."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from graphdh.cli import main  # the installed `graphdh` command calls this

SCRIPT = """
import sys
import pystencils as ps
target = ps.Target.CUDA if "gpu" in sys.argv else ps.Target.CPU
dh = ps.create_data_handling((8, 6), periodicity=True, default_target=target)
u, v = dh.add_arrays("u, v")
dh.fill("u", 1.0, ghost_layers=True)
dh.fill("v", 1.0, ghost_layers=True)
average = (u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1]) / 4
smooth = ps.create_kernel(ps.Assignment(v.center, average), target=target).compile()
exchange = dh.synchronization_function(["u"])
for _ in range(10):
    if "forget" not in sys.argv:
        exchange()
    dh.run_kernel(smooth)
    dh.swap("u", "v")
dh.all_to_cpu()
print(dh.max("u"))
sys.exit(7 if "fail" in sys.argv else 0)
"""


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs a command line in this process, and puts back what running a script changes."""
    (tmp_path / "sim.py").write_text(SCRIPT)
    monkeypatch.chdir(tmp_path)

    def run(line):
        before = sys.argv, list(sys.path), sys.modules["__main__"]
        handler = signal.getsignal(signal.SIGTERM)
        try:
            return main(line.split())
        finally:
            sys.argv, sys.path[:], sys.modules["__main__"] = before
            signal.signal(signal.SIGTERM, handler)

    return run


def report():
    return json.loads(Path("report.json").read_bytes())


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("sim.py", 0),
        ("-m sim", 0),
        ("sim.py fail", 7),
        ("--simulate-gpu sim.py gpu", 0),
        ("--check sim.py", 0),
        ("--check sim.py forget", 1),
        ("--check --ignore stale-ghost:u --ignore unseen sim.py forget", 0),
        ("--fast --compile auto sim.py", 0),
        ("--fast --compile always --strict --verify sim.py", 0),
    ],
)
def test_run_takes_its_flags_and_leaves_stdout_to_the_script(command, line, status, capsys):
    assert command(f"run -o run.json -o run.txt --report report.json {line}") == status
    assert capsys.readouterr().out == "1.0\n"
    assert report()["recorded"]["kernel_calls"] == 10
    assert json.loads(Path("run.json").read_bytes())["format"] == "graphdh-trace"
    assert "kernel smooth" in Path("run.txt").read_text("utf-8")


@pytest.mark.parametrize("line", ["run missing.py", "run -o a.unknown sim.py", "check sim.json"])
def test_bad_input_gives_status_2(command, line):
    assert command(line) == 2


def test_the_commands_on_saved_traces(command, capsys):
    command("run --check -o good.json sim.py")
    command("run --check -o bad.json sim.py forget")
    capsys.readouterr()
    assert (command("check good.json"), command("check bad.json")) == (0, 1)
    assert "error[stale-ghost]" in capsys.readouterr().out
    assert command("check bad.json --ignore stale-ghost") == 0
    assert command("export good.json --optimize -o a.txt -o a.mmd") == 0
    assert "smooth" in Path("a.mmd").read_text("utf-8")
    assert command("report good.json bad.json -o table.csv") == 0
    assert len(Path("table.csv").read_text("utf-8").splitlines()) == 3


def test_the_environment_fixes_the_strategy(command, monkeypatch, capsys):
    monkeypatch.setenv("GRAPHDH_STRATEGY", "threads=1,depth=3,rows=1,tile=4,padded=1")
    assert command("run --fast --compile always --report report.json sim.py") == 0
    assert report()["executed"]["native_kernel_calls"] == 10
    assert "padded" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("variable", "below"), [("GRAPHDH_CACHE_DIR", "native"), ("XDG_CACHE_HOME", "graphdh/native")]
)
def test_the_environment_places_the_cache(command, variable, below, tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("GRAPHDH_CACHE_DIR", raising=False)
    monkeypatch.setenv(variable, str(tmp_path))
    assert command("cache dir") == 0
    assert capsys.readouterr().out == f"{tmp_path / below}\n"
    (tmp_path / below).mkdir(mode=0o700, parents=True, exist_ok=True)
    (tmp_path / below / "old.so").write_text("a library")
    assert command("cache clear") == 0
    assert not (tmp_path / below / "old.so").exists()


def test_each_way_to_ask_for_mpi_works_on_one_rank(command):
    """In a process of its own, since MPI cannot be unloaded."""
    pytest.importorskip("mpi4py")
    Path("ranks.py").write_text(
        "import graphdh, pystencils as ps\n"
        "with graphdh.trace(mpi=True):\n"
        "    traced = ps.create_data_handling((8, 6))\n"
        "for dh in traced, graphdh.create_data_handling((8, 6), parallel=True):\n"
        "    print(dh.reduce_int_sequence([2], 'sum', all_reduce=True)[0], dh.world_rank)\n"
        "import sim\n"
    )
    line = [sys.executable, "-m", "graphdh", "run", "--mpi", "--report", "report.json", "ranks.py"]
    result = subprocess.run(line, capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stdout) == (0, "2 0\n2 0\n1.0\n"), result.stderr
    assert {"sent_bytes", "messages"} <= report()["executed"].keys()
