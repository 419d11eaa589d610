"""A third party's exporter, installed as docs/exporters.md describes."""

import re
from pathlib import Path

import pytest
from support import sketches

from graphdh.exporters import text
from graphdh.exporters.registry import export, exporter_for
from graphdh.ir.errors import GraphdhError

MANUAL = Path(__file__).parents[2] / "docs" / "exporters.md"


@pytest.fixture
def installed(tmp_path, monkeypatch):
    (module,) = re.findall(r"```python\n(# kernel_list.py.*?)```", MANUAL.read_text("utf-8"), re.S)
    (tmp_path / "kernel_list.py").write_text(module)
    metadata = tmp_path / "kernel_list-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: kernel-list\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(
        "[graphdh.exporters]\n"
        "kernels.txt = kernel_list:export\n"
        "txt = kernel_list:export\n"
        "broken = no_such_module:export\n"
    )
    monkeypatch.syspath_prepend(tmp_path)


def test_an_installed_exporter_serves_its_suffix(installed, tmp_path):
    export(sketches.heat(10), tmp_path / "run.kernels.txt")
    assert (tmp_path / "run.kernels.txt").read_text() == "diffuse 10\n"


def test_it_cannot_take_over_a_built_in_suffix(installed):
    assert exporter_for("run.txt") is text.export


def test_one_that_does_not_load_is_named(installed):
    with pytest.raises(GraphdhError, match="no_such_module:export"):
        exporter_for("run.broken")
