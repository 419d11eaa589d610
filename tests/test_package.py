import configparser
import os
import shutil
import subprocess
import sys
import xml.etree.ElementTree as ET
import zipfile

import pytest
from support.command import ROOT, WORKLOADS

SOURCES = {"graphdh": "graphdh", "ir": "graphdh/ir", "exporters": "graphdh/exporters"}


def source_files():
    """By the path that each has once installed."""
    for top, installed in SOURCES.items():
        for folder, _, names in os.walk(ROOT / top):  # which does not follow the two links
            if "__pycache__" not in folder:
                yield from (f"{installed}{folder[len(str(ROOT / top)) :]}/{name}" for name in names)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source package, as an installer would."""
    folder = tmp_path_factory.mktemp("build")
    ignored = shutil.ignore_patterns(".*", "__pycache__", "build", "*.egg-info")
    shutil.copytree(ROOT, folder / "source", symlinks=True, ignore=ignored)
    command = [sys.executable, "-m", "build", "--no-isolation", "-o", folder, folder / "source"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return zipfile.ZipFile(next(folder.glob("*.whl")))


def test_setup_cfg_lists_every_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {
        file.rpartition("/")[0].replace("/", ".") for file in source_files() if file.endswith(".py")
    }
    assert set(setup["options"]["packages"].split()) == found


def test_the_wheel_has_every_source_file_and_draws_without_graphviz(wheel, tmp_path):
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == set(source_files())
    wheel.extractall(tmp_path / "site")
    (tmp_path / "bin").mkdir()
    for program in ("g++", "as", "ld"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "PATH": str(tmp_path / "bin")}
    command = [sys.executable, "-m", "graphdh", "run", "-o", "step.svg", WORKLOADS / "heat.py"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "diffuse" in "".join(ET.parse(tmp_path / "step.svg").getroot().itertext())
