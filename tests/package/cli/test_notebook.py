"""`graphdh run notebook.ipynb`."""

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from support.command import HEAT, graphdh


def test_a_notebook_is_checked_like_a_script_and_stops_at_its_first_exception(tmp_path):
    (tmp_path / "beside.txt").write_text("read in its own folder")
    cells = [
        new_markdown_cell("# Heat"),
        new_code_cell("%load_ext graphdh\n%matplotlib inline\nprint(open('beside.txt').read())"),
        new_code_cell(HEAT),
        new_code_cell("1 / 0", metadata={"tags": ["raises-exception"]}),
        new_code_cell(
            "%%graphdh\nfor _ in range(9):\n    dh.run_kernel(smooth)\n    dh.swap(*'uv')"
        ),
        new_code_cell("raise KeyError('the end')"),
        new_code_cell("print('too far')"),
    ]
    nbformat.write(new_notebook(cells=cells), tmp_path / "heat.ipynb")
    done = graphdh("run", "--check", tmp_path / "heat.ipynb")
    assert (done.returncode, done.stdout) == (1, "read in its own folder\n"), done.stderr
    assert "KeyError: 'the end'" in done.stderr and "ZeroDivisionError" not in done.stderr
    assert "error[stale-ghost]" in done.stderr and "--> cell 4, line 3" in done.stderr


@pytest.mark.parametrize("text", ["", "[1]", '{"nbformat": 4, "cells": 3}'])
def test_a_file_that_is_no_notebook_is_refused_by_name(tmp_path, text):
    (tmp_path / "bad.ipynb").write_text(text)
    done = graphdh("run", tmp_path / "bad.ipynb")
    assert done.returncode == 2 and "cannot read the notebook" in done.stderr, done.stderr
