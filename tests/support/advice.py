"""Runs a script's text, and edits it as a finding's help says."""

import linecache
import re
from dataclasses import dataclass
from itertools import count

import numpy as np

import graphdh

PRELUDE = """
import numpy as np
import pystencils as ps
from pystencils.timeloop import TimeLoop

CPU, GPU = ps.Target.CPU, ps.Target.CUDA
u, v = ps.fields("u, v: double[2D]", layout="fzyx")
mean = lambda f: (f[1, 0] + f[-1, 0] + f[0, 1] + f[0, -1]) / 4
noise = lambda *shape: np.random.default_rng(0).random(shape)

def kernel(lhs, rhs, target=CPU, **config):
    return ps.create_kernel(ps.Assignment(lhs, rhs), target=target, **config).compile()

def grid(target=CPU, periodicity=True, size=(8, 6), **options):
    made = ps.create_data_handling(size, periodicity, default_target=target, **options)
    for name in "uv":
        made.add_array(name)
        made.fill(name, 0.0, ghost_layers=True)
    inner = (slice(made.default_ghost_layers, -made.default_ghost_layers or None),) * 2
    made.cpu_arrays["u"][inner] = noise(*size)
    made.to_gpu("u")
    return made
"""
_PLACED_CALL = re.compile(
    r"([\w.\[\]]+\.\w+\(.*?\)(?:\(\))?) just (before|after) (the writes that end at )?"
    r"script\.py:(\d+)"
)
_RUNS = count()


@dataclass
class Run:
    text: str
    graph: graphdh.Graph
    result: np.ndarray | None
    """The script's variable `result`."""

    def __post_init__(self):
        self.findings = self.graph.check()

    def line_of(self, fragment):
        """As a message names the one line that holds the fragment."""
        (number,) = (n for n, line in enumerate(self.text.splitlines(), 1) if fragment in line)
        return f"script.py:{number}"


def run(text, check=True, **options):
    """Record the text, which may use what PRELUDE defines."""
    folder, names = f"/run{next(_RUNS)}", {}
    with graphdh.trace(check=check, simulate_gpu=True, **options) as trace:
        for file, source in ((f"{folder}/prelude.py", PRELUDE), (f"{folder}/script.py", text)):
            linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
            exec(compile(source, file, "exec"), names)
    return Run(text, trace.graph(), names.get("result"))


def with_calls_inserted(text, findings):
    """The text with each call that the findings place "just before" or "just after" a line."""
    places = dict.fromkeys(p for finding in findings for p in _PLACED_CALL.findall(finding.help))
    assert places, f"no help names a call and its place:\n{findings}"
    lines = [[line] for line in text.splitlines()]
    for call, side, writes, number in places:
        index = int(number) - 1
        while writes and "_arrays[" in lines[index - 1][0]:
            index -= 1
        group = lines[index]
        indented = re.match(" *", group[0])[0] + call
        group.insert(0 if side == "before" else len(group), indented)
    return "\n".join(line for group in lines for line in group) + "\n"
