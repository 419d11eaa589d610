import configparser
import os
import re
import shlex
import shutil
import subprocess
import sys
import xml.etree.ElementTree as ET
import zipfile
from email import message_from_bytes

import pytest
from packaging.requirements import Requirement
from support.command import ROOT, WORKLOADS

import graphdh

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


@pytest.fixture(scope="module")
def metadata(wheel):
    (name,) = (name for name in wheel.namelist() if name.endswith("/METADATA"))
    return message_from_bytes(wheel.read(name))


def required(metadata, system, machine):
    platform = {"sys_platform": system, "platform_machine": machine, "extra": ""}
    requirements = map(Requirement, metadata.get_all("Requires-Dist"))
    return {each.name for each in requirements if not each.marker or each.marker.evaluate(platform)}


def test_the_wheel_has_the_packages_version(metadata):
    assert metadata["Version"] == graphdh.__version__


@pytest.mark.parametrize(
    ("system", "machine", "has_wheel"),
    [
        ("linux", "x86_64", True),
        ("linux", "aarch64", True),
        ("darwin", "arm64", True),
        ("win32", "AMD64", True),
        ("linux", "ppc64le", False),
        ("linux", "s390x", False),
        ("freebsd14", "amd64", False),
    ],
)
def test_pygraphviz_is_required_only_where_it_has_a_wheel(metadata, system, machine, has_wheel):
    assert ("pygraphviz" in required(metadata, system, machine)) == has_wheel


def test_the_manuals_install_without_pygraphviz_lists_all_the_rest(metadata):
    page = (ROOT / "docs" / "exporters.md").read_text(encoding="utf-8")
    (command,) = re.findall(r"^pip install (graphviz .*)$", page, re.M)
    listed = {Requirement(word).name for word in shlex.split(command)}
    assert listed == required(metadata, "linux", "ppc64le")
