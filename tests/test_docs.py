import re
import subprocess
import sys

import pytest
from support.command import ROOT, graphdh

import graphdh as package

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(encoding="utf-8"), re.M | re.S)
    return [text for kind, text in found if kind == language]


@pytest.mark.parametrize("name", ["README.md", "docs/guide.md"])
def test_a_pages_examples_run_in_order(name, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(blocks(ROOT / name, "python")), encoding="utf-8")
    result = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "step.svg").exists()
    assert all(text in result.stdout for text in blocks(ROOT / name, "") if text.startswith("loop"))


def test_the_example_of_a_footprint_holds():
    (example,) = blocks(ROOT / "docs" / "footprints.md", "python")
    exec(example, {})


def test_the_readmes_finding_is_what_the_command_says():
    (finding,) = blocks(ROOT / "README.md", "")
    assert (
        finding in graphdh("run", "--check", "examples/faults/forgot_exchange.py", cwd=ROOT).stderr
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    targets = re.findall(
        r'(?:\]\(|src=")(?!https?:|#|\d+\))([\w./-]+)[#)"]', page.read_text(encoding="utf-8")
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_exists_and_is_documented():
    api = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in package.__all__ if not (getattr(package, name) and name in api)] == []


def test_every_flag_is_documented():
    flags = set(re.findall(r"--[a-z-]+", graphdh("run", "--help").stdout)) - {"--help"}
    page = (ROOT / "docs" / "cli.md").read_text(encoding="utf-8")
    assert flags == set(re.findall(r"^\| `(--[a-z-]+)", page, re.M))


def test_every_file_that_the_architecture_names_exists():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    paths = re.findall(r"`((?:graphdh|ir|exporters|tests)/[\w./]*)`", page)
    assert len(paths) > 30
    assert [path for path in paths if not (ROOT / path).exists()] == []
