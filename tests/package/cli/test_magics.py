"""`%graphdh` and `%%graphdh`, in a real IPython shell."""

import sys

import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from support.command import HEAT
from support.simulations import Heat, assert_same
from traitlets.config import Config

import graphdh

FAULTY = 'for _ in range(9):\n    dh.run_kernel(smooth)\n    dh.swap("u", "v")\n'
FIXED = "for _ in range(9):\n    step()\n"


@pytest.fixture
def cell(monkeypatch):
    """Runs a cell, and gives its output. The first two have loaded the extension and `HEAT`."""
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))

    def run(source):
        with capture_output() as output:
            output.result = shell.run_cell(source, store_history=True)
        output.pictures = [each.data["image/svg+xml"] for each in output.outputs[:1]]
        return output

    run("%load_ext graphdh").result.raise_error()
    run(HEAT).result.raise_error()
    yield run
    run("%unload_ext graphdh").result.raise_error()
    shell.reset()
    InteractiveShell.clear_instance()


def test_a_cell_shows_its_own_findings_and_is_clean_once_it_is_fixed(cell):
    for number in (3, 4):
        faulty = cell(f"%%graphdh --check\n{FAULTY}")
        assert "9 kernel calls" in faulty.stdout and "1 error" in faulty.stdout
        assert f"--> cell {number}, line 3   dh.run_kernel(smooth)" in faulty.stdout
        assert f"cell {number}, line 3" in faulty.pictures[0]
        assert faulty.result.success and not faulty.stderr
    fixed = cell(f"%%graphdh --check\n{FIXED}")
    assert "9 kernel calls, 9 exchanges" in fixed.stdout and "0 errors" in fixed.stdout


def test_a_cell_is_checked_from_where_earlier_cells_left_its_arrays(cell, tmp_path):
    cell('dh.fill("u", 2.0, slice_obj=ps.make_slice[0, :])')
    checked = cell(f"%%graphdh --check -o {tmp_path}/cell.json\ndh.run_kernel(smooth)")
    assert "error[stale-ghost]" in checked.stdout and "cell 3, line 1" in checked.stdout
    [error] = graphdh.load(tmp_path / "cell.json").check().errors
    assert (error.code, error.line) == ("stale-ghost", 2)


def test_fast_holds_for_one_cell_and_gives_stocks_result(cell):
    cell("from support.simulations import Heat\nheat = Heat()")
    fast = cell("%%graphdh --fast --compile always\nheat.run(40);")
    assert "40 of 40 kernel calls" in fast.stdout and fast.result.result is None
    plain = cell("%%graphdh\nheat.run(40)")
    assert "40 kernel calls" in plain.stdout and "natively" not in plain.stdout
    heat = plain.result.result
    cell("%unload_ext graphdh\n%load_ext graphdh")
    assert_same(heat, Heat().run(80))


def test_on_reports_mistakes_as_they_come_and_show_draws_all_until_off(cell):
    cell(FIXED)
    cell("%graphdh on --check")
    assert cell(FIXED).stdout == ""
    assert "error[stale-ghost]" in cell(FAULTY).stdout
    cell("%graphdh off")
    assert cell(FAULTY).stdout == ""
    shown = cell("%graphdh show")
    assert "18 kernel calls" in shown.stdout and "1 error" in shown.stdout and shown.pictures


def test_a_cell_that_raises_still_shows_what_it_did(cell):
    failed = cell(f"%%graphdh\n\n{FIXED}int('x')")
    assert "9 kernel calls" in failed.stdout and "invalid literal" in failed.stdout
    assert isinstance(failed.result.error_in_exec, ValueError)


def test_fail_on_makes_a_faulty_cell_raise(cell):
    assert cell(f"%%graphdh --check --fail-on error\n{FIXED}").result.success
    assert not cell(f"%%graphdh --check --fail-on error\n{FAULTY}").result.success


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("%graphdh", "%graphdh on [flags]"),
        ("%graphdh on --mpi", "--mpi"),
        ("%%graphdh --strict\nprint('ran')", "--strict needs --fast"),
    ],
)
def test_a_bad_flag_is_named_and_nothing_runs(cell, source, cause):
    refused = cell(source)
    assert cause in refused.stderr and not refused.stdout


def test_a_shell_command_is_not_taken_for_a_worker_process(cell):
    shown = cell(f"%%graphdh --check\nget_ipython().system_piped('true')\n{FIXED}")
    assert "9 kernel calls checked" in shown.stdout and "child" not in shown.stdout


def test_the_listing_of_a_cell_goes_by_the_picture_options(cell):
    listing = cell(f"%%graphdh --hide swap --no-lines\n{FIXED}").outputs[0].data["text/plain"]
    assert "exchange u" in listing and "swap u" not in listing and "cell" not in listing


def test_the_viewer_leaves_out_what_the_check_ignores(cell, tmp_path):
    page = tmp_path / "cell.html"
    for flag, is_listed in (("", True), ("--ignore stale-ghost:u", False)):
        cell(f"%%graphdh --check {flag} -o {page}\n{FAULTY}")
        assert ("stale-ghost" in page.read_text()) == is_listed
