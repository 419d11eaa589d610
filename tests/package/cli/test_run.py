import json
import signal
import subprocess
import sys
import xml.etree.ElementTree as ET

import numpy as np
import pytest
from support.command import FAULTS, GRAPHDH, WORKLOADS, graphdh, script

from graphdh import load
from graphdh.cli import main


def kernel_calls(trace):
    return load(trace).report(check=False)["recorded"]["kernel_calls"]


def test_the_cavity_is_drawn_saved_and_replayed(tmp_path):
    cavity = WORKLOADS / "cavity.py"
    subprocess.run([sys.executable, cavity, "--out", "stock.npy"], check=True, cwd=tmp_path)
    flags = "--fast --compile always -o step.svg -o run.json --report report.json"
    result = graphdh("run", *flags.split(), cavity, "--out", "mine.npy", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout).keys() == {"seconds_per_step", "mean"}
    np.testing.assert_allclose(
        *(np.load(tmp_path / f"{n}.npy") for n in ("mine", "stock")), 0, 1e-12
    )
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["recorded"]["kernel_calls"] == kernel_calls(tmp_path / "run.json") == 602
    assert (report["executed"]["native_kernel_calls"], report["fallbacks"]) == (600, [])
    assert report["recorded"].keys() == report["optimized"].keys() < report["executed"].keys()
    assert "stream_collide" in "".join(ET.parse(tmp_path / "step.svg").getroot().itertext())
    assert "ran natively: 600 of 602" in result.stderr


def test_the_script_runs_as_under_python(tmp_path):
    folder = tmp_path / "my Ordner ünd 試"
    folder.mkdir()
    (folder / "sibling.py").write_text("")
    text = """
        import multiprocessing, os, pickle, sys, threading, time, sibling
        class Mine: pass
        def child(_):
            step()
            return dh.max("u")
        def late():
            time.sleep(0.2)
            step()
        if __name__ == "__main__":
            print(__name__, __file__, sys.argv, sys.path[0], pickle.dumps(Mine()), dh)
            with multiprocessing.get_context("fork").Pool(2) as pool:
                print(pool.map(child, range(2)))
            os.chdir("/")
            threading.Thread(target=late).start()
    """
    command = [script(folder, text).name, "-o", "--check", "--", "x y"]
    stock = subprocess.run([sys.executable, *command], cwd=folder, capture_output=True, text=True)
    mine = graphdh("run", "-o", "lauf ä.json", *command, cwd=folder)
    assert (mine.returncode, mine.stdout) == (0, stock.stdout)
    assert kernel_calls(folder / "lauf ä.json") == 1
    assert "where the time goes" in mine.stderr


def test_a_module_runs_with_its_arguments(tmp_path):
    script(tmp_path, "import sys; step(); print(sys.argv[1:])", "model.py")
    result = graphdh("run", "-o", "run.json", "-m", "model", "-m", "--fast", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (0, "['-m', '--fast']\n")
    assert kernel_calls(tmp_path / "run.json") == 1


@pytest.mark.parametrize(
    ("ending", "status", "said"),
    [
        ("raise SystemExit(7)", 7, ""),
        ("raise SystemExit('no convergence')", 1, "no convergence"),
        ("1 / 0", 1, "ZeroDivisionError"),
        ("raise KeyboardInterrupt", 130, "KeyboardInterrupt"),
    ],
)
def test_a_script_that_fails_keeps_its_status_and_leaves_its_trace(tmp_path, ending, status, said):
    path = script(tmp_path, f"step(); step()\n{ending}")
    result = graphdh("run", "--fast", "-o", tmp_path / "run.json", path)
    assert result.returncode == status
    assert said in result.stderr
    assert "cli/" not in result.stderr
    assert kernel_calls(tmp_path / "run.json") == 2


def test_sigterm_in_a_native_loop_leaves_the_trace(tmp_path):
    text = """
        with dh.capture() as captured:
            step()
        captured.run(2)
        print(flush=True)
        captured.run(10**14)
    """
    command = [
        *GRAPHDH,
        "run",
        "--fast",
        "--compile",
        "always",
        "-o",
        "run.json",
        script(tmp_path, text),
    ]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert 2 <= kernel_calls(tmp_path / "run.json") < 10**14


def test_a_finding_gives_status_1_in_the_run_and_in_the_saved_trace(tmp_path, capsys):
    trace, report = tmp_path / "run.json", tmp_path / "report.json"
    result = graphdh(
        "run", "--check", "-o", trace, "--report", report, FAULTS / "forgot_exchange.py"
    )
    assert result.returncode == 1
    assert "error[stale-ghost]" in result.stderr
    finding = json.loads(report.read_text())["findings"][0]
    assert (finding["code"], finding["array"], finding["line"]) == ("stale-ghost", "mu", 15)
    assert main(["check", str(trace)]) == 1
    assert "forgot_exchange.py:15" in capsys.readouterr().out
    assert main(["check", str(trace), "--ignore", "stale-ghost:mu"]) == 0


def test_strict_fails_in_one_line_with_the_remedy(tmp_path):
    in_python = "exchange = dh.synchronization_function('u', functor=lambda *_, **__: len)"
    path = script(tmp_path, f"{in_python}\nfor _ in range(9): step()")
    result = graphdh("run", "--fast", "--strict", path)
    assert result.returncode == 1
    assert "leave `functor` out" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.py", "cannot open the script 'missing.py'"),
        ("-m no_such_module", "no module 'no_such_module'"),
        ("", "name a script"),
        ("-o step.xyz script.py", "cannot tell the format of 'step.xyz'"),
        ("-o nowhere/step.svg script.py", "cannot write 'nowhere/step.svg'"),
        ("--report . script.py", "it is a folder"),
        ("--report script.py script.py", "would be overwritten"),
        ("-o a.json --report a.json script.py", "two outputs"),
        ("--strict script.py", "--strict needs --fast"),
        ("--check --ignore typo script.py", "typo"),
        ("--compile never script.py", "invalid choice"),
        ("--fats script.py", "--fats"),
    ],
)
def test_bad_usage_is_refused_in_one_line_before_the_script_starts(
    tmp_path, monkeypatch, capsys, arguments, cause
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "script.py").write_text("print('started')")
    assert main(["run", *arguments.split()]) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n"), [path.name for path in tmp_path.iterdir()]) == (
        "",
        1,
        ["script.py"],
    )
    assert cause in err


def test_a_monitor_sees_the_main_thread_end_and_sigterm_cannot_be_swallowed(tmp_path):
    text = """
        import os, signal, threading, time
        def monitor():
            while threading.main_thread().is_alive():
                time.sleep(0.01)
            print("monitor ended")
        threading.Thread(target=monitor).start()
        try:
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(5)
        except:
            step()
    """
    result = graphdh("run", script(tmp_path, text))
    assert (result.returncode, result.stdout) == (143, "monitor ended\n")
