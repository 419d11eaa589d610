"""Every example in docs/findings.md gives its finding at its line, and its fix gives none."""

import re
from pathlib import Path

import pytest

import graphdh
from graphdh.ir.checks.run import CODES, NOTES

PAGE = (Path(__file__).parents[3] / "docs" / "findings.md").read_text(encoding="utf-8")
SETUP = re.search(r"```python\n(.*?)```", PAGE, re.S)[1]
EXAMPLES = dict(re.findall(r"^### (\S+)\n.*?```diff\n(.*?)```", PAGE, re.S | re.M))


def findings_of(code, without, path, simulated):
    lines = [line[1:] for line in EXAMPLES[code].splitlines() if not line.startswith(without)]
    path.write_text(SETUP + "\n".join(lines), encoding="utf-8")
    with graphdh.trace(check=True, simulate_gpu=simulated) as trace:
        exec(compile(path.read_text(encoding="utf-8"), str(path), "exec"), {})
    return trace.graph().check()


def test_the_page_has_an_example_for_every_code():
    assert sorted(EXAMPLES) == sorted(CODES)


@pytest.mark.parametrize("code", EXAMPLES)
def test_an_example_gives_its_finding_alone_and_its_fix_gives_none(
    code, tmp_path, device, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    found = findings_of(code, "+", tmp_path / "faulty.py", device.simulated)
    (finding,) = found if code in NOTES else found.at_least("warning")
    assert finding.code == code
    assert finding.site.text.endswith("# reported")
    assert list(findings_of(code, "-", tmp_path / "fixed.py", device.simulated)) == []
