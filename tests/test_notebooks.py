"""The notebooks are saved with their outputs. `pytest --nbmake notebooks` runs them afresh."""

from pathlib import Path

import nbformat
import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.fixture(params=NOTEBOOKS, ids=lambda path: path.stem)
def cells(request):
    notebook = nbformat.read(request.param, as_version=4)
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def test_every_cell_was_run_once_from_top_to_bottom(cells):
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))


def test_no_cell_shows_an_error_or_a_warning(cells):
    outputs = (output for cell in cells for output in cell.outputs)
    assert [o for o in outputs if o.output_type == "error" or o.get("name") == "stderr"] == []


def test_there_is_a_picture(cells):
    outputs = (output for cell in cells for output in cell.outputs)
    assert any("image/svg+xml" in output.get("data", ()) for output in outputs)
