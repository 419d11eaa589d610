import csv
import subprocess
import sys

import pytest
from support.command import ROOT

from graphdh import load
from graphdh.cli import main

TRACE = str(ROOT / "tests" / "ir" / "traces" / "version-1.json")


def test_reading_a_trace_does_not_import_pystencils(tmp_path):
    outputs = [f"-o={tmp_path / 'x'}{suffix}" for suffix in (".txt", ".dot", ".html", ".csv")]
    code = f"""if True:
        import sys
        from graphdh.cli import main
        statuses = [main([name, {TRACE!r}, *more]) for name, more in
                    (("export", {outputs!r}), ("check", []), ("report", []))]
        sys.exit(statuses != [0, 0, 0] or "pystencils" in sys.modules)
    """
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def test_export_can_optimise_first_and_says_what_changed(tmp_path, capsys):
    assert main(["export", TRACE, "--optimize", "-o", str(tmp_path / "lean.json")]) == 0
    assert (
        load(tmp_path / "lean.json").program
        == load(TRACE).optimize().program
        != load(TRACE).program
    )
    assert "upload" in capsys.readouterr().err


@pytest.mark.parametrize("command", [["check"], ["export", "-o", "x.txt"], ["report"]])
def test_an_unreadable_trace_is_one_line_and_status_2(tmp_path, monkeypatch, capsys, command):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run.json").write_text("")
    assert main([*command, "run.json"]) == 2
    assert (
        capsys.readouterr().err == "graphdh: error: cannot open the trace 'run.json': it is empty\n"
    )


def test_a_table_names_the_unreadable_trace_and_keeps_the_rest(tmp_path, capsys):
    table = tmp_path / "table.csv"
    assert main(["report", TRACE, "gone.json", TRACE, "-o", str(table)]) == 2
    assert "'gone.json'" in capsys.readouterr().err
    with table.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    report = load(TRACE).report()
    assert [int(row["uploads"]) for row in rows] == [report["recorded"]["uploads"]] * 2
    assert int(rows[0]["optimized_uploads"]) == report["optimized"]["uploads"]


def test_the_cache_can_be_found_and_cleared(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GRAPHDH_CACHE_DIR", str(tmp_path / "cache"))
    assert main(["cache", "dir"]) == main(["cache", "clear"]) == 0
    assert capsys.readouterr().out.splitlines() == [str(tmp_path / "cache" / "native"), "freed 0 B"]
