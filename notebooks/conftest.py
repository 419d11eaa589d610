from importlib.util import find_spec
from pathlib import Path

import pytest

_LATTICE = Path(__file__).with_name("7_a_lattice.ipynb")


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if item.path == _LATTICE and not find_spec("lbmpy.lattice"):
            item.add_marker(pytest.mark.skip(reason="needs lbmpy 2.1"))
