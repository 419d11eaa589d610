"""What the command says it has looked at. Scripts run in this process, which is much quicker."""

import re
import signal
import sys

import pytest
from joblib.externals.loky import get_reusable_executor
from support.command import graphdh, script

import graphdh as package
from graphdh.cli import main

UNRECORDED = """
    import graphdh
    with graphdh.trace():
        ended = ps.create_data_handling((6, 4))
        ended.add_array("u"), ended.add_array("v")
    for _ in range(7):
        ended.run_kernel(smooth)
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs `graphdh run` on `script.py`, made of this text. Gives the status and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", list(sys.argv))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    handler = signal.getsignal(signal.SIGTERM)

    def run(arguments, text):
        script(tmp_path, text)
        return main(["run", *arguments.split()]), capsys.readouterr().err

    yield run
    signal.signal(signal.SIGTERM, handler)


def test_a_check_counts_what_it_saw_and_what_it_did_not(run):
    status, said = run("--check script.py", UNRECORDED + "    step(); step()")
    assert status == 0
    assert (
        "2 kernel calls checked, 7 not checked (7 on arrays of no recorded data handling)" in said
    )


@pytest.mark.parametrize("flags", ["--check", "--check --ignore unseen", "--fast --strict"])
def test_a_run_without_a_recorded_kernel_call_says_why_and_gives_2(run, capsys, flags):
    status, said = run(f"{flags} -o run.json script.py", UNRECORDED)
    assert (status, main(["check", "run.json"])) == (2, 2)
    for text in (said, capsys.readouterr().out):
        assert "7 kernel calls ran on arrays of no recorded data handling" in text
        assert "0 errors" not in text


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_work_in_a_pool_is_given_as_the_reason(run):
    text = """
        import multiprocessing
        def case(_):
            step()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.map(case, range(2))
    """
    status, said = run("--check script.py", text)
    assert status == 2
    assert "in child processes" in said.splitlines()[-1]
    assert "unused-array" not in said


@pytest.mark.timeout(120)
def test_the_verdict_does_not_wait_for_joblibs_idle_workers(run):
    try:
        text = "import joblib; joblib.Parallel(2)(joblib.delayed(abs)(n) for n in range(2))"
        status, said = run("--check script.py", text)
    finally:
        get_reusable_executor().shutdown()
    assert (status, "in child processes" in said) == (2, True)


@pytest.mark.parametrize(
    ("flags", "text", "expected"),
    [
        ("", "", 0),
        ("--check", "raise SystemExit(5)", 5),
        ("--check", "dh.add_array('w'); dh.max('w')", 1),
    ],
)
def test_the_scripts_failure_and_an_error_come_before_status_2(run, flags, text, expected):
    assert run(f"{flags} script.py", text)[0] == expected


def test_verify_says_what_it_compared(run):
    flags = "--fast --verify --compile always script.py"
    status, said = run(flags, "for _ in range(40): step()")
    assert status == 0
    assert re.search("compared (39|40) of 40 kernel calls .* every cell of u, v agreed\n", said)
    assert "--verify compared no kernel call" in run("--fast --verify script.py", "step()")[1]


def test_a_difference_that_the_script_catches_still_fails_verify(run):
    text = """
        def halving(**arrays):
            stock(**arrays)
            arrays["v"] /= 2
        stock = smooth._invocable
        smooth._invocable = halving
        try:
            for _ in range(40): step()
            dh.max("u")
        except Exception:
            pass
    """
    status, said = run("--fast --verify --compile always script.py", text)
    assert (status, "1 differed" in said, "agreed" in said) == (1, True, False)


def test_a_loop_that_did_not_wait_for_the_compiler_is_not_called_brief(run, tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHDH_CACHE_DIR", str(tmp_path / "cache"))
    text = """
        smooth = ps.create_kernel(ps.Assignment(v.center, 0.731 * u[0, 1])).compile()
        with dh.capture() as captured:
            step()
        captured.run(6000)
    """
    said = run("--fast script.py", text)[1]
    assert "while it was being compiled" in said and "too brief" not in said
    assert "ran natively: 6,000 of 6,000" in run("--fast --compile always script.py", text)[1]


def test_compiling_is_not_advised_where_nothing_repeats(run):
    said = run("--fast script.py", "step()")[1]
    assert "not repeated often enough" in said and "--compile" not in said


def test_a_flag_after_the_script_gets_one_line_and_reaches_the_script(run):
    text = "import sys; sys.exit(len(sys.argv))"
    status, said = run("script.py -n 3 --check -o a.svg", text)
    (line,) = (line for line in said.splitlines() if "warning" in line)
    assert (status, "`graphdh run --check -o a.svg script.py`" in line) == (6, True)


def test_a_scripts_own_flag_of_the_same_name_gets_no_warning(run):
    status, said = run("script.py --check", "import sys; sys.exit(sys.argv.index('--check'))")
    assert (status, "warning" in said) == (1, False)


@pytest.mark.parametrize(
    ("size", "rank"),
    [
        ("PMI_SIZE", "PMI_RANK"),
        ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
        ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
    ],
)
def test_of_several_ranks_without_mpi_the_first_says_so(run, monkeypatch, size, rank):
    warnings = []
    for ranks, own in (("2", "0"), ("2", "1"), ("1", "0")):
        monkeypatch.setenv(size, ranks)
        monkeypatch.setenv(rank, own)
        warnings.append(run("script.py", "")[1].count("without --mpi, each of the"))
    assert warnings == [1, 0, 0]


def test_a_picture_without_any_graphviz_is_refused_before_the_script_starts(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    with monkeypatch.context() as bare:
        bare.setenv("PATH", "")
        status, said = run("-o step.html script.py", "raise SystemExit(9)")
    assert (status, said.count("\n"), "apt install graphviz" in said) == (2, 1, True)


def test_checking_a_script_points_to_run(capsys):
    assert main(["check", "sim.py", "--size", "8"]) == 2
    assert "`graphdh run --check sim.py`" in capsys.readouterr().err


def test_the_command_and_the_package_have_one_version():
    assert graphdh("--version").stdout == f"graphdh {package.__version__}\n"
