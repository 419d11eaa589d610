"""The commands on what is already on disk. They do not import pystencils."""

from __future__ import annotations

import sys
from argparse import Namespace

from graphdh.cli.messages import say
from graphdh.cli.outputs import Outputs
from graphdh.cli.summary import verdict
from graphdh.graph import load
from graphdh.ir.coverage import coverage
from graphdh.ir.printer import format_bytes


def export(arguments: Namespace) -> int:
    outputs = Outputs(arguments, source=arguments.trace)
    graph = load(arguments.trace)
    if arguments.optimize:
        graph = graph.optimize()
        for change in (*graph.changes, *graph.skipped):
            print(change, file=sys.stderr)
    return 0 if outputs.write(graph.program, say) else 2


def check(arguments: Namespace) -> int:
    graph = load(arguments.trace)
    findings, covered = graph.check(arguments.ignore), coverage(graph.program)
    for finding in findings:
        print(finding, end="\n\n")
    print(verdict(findings, covered))
    mistakes = findings.at_least(arguments.fail_on or "error")
    return 1 if mistakes else 2 if covered.is_empty or findings.over_budget else 0


def cache(arguments: Namespace) -> int:
    from graphdh.runtime.cache import cache_folder, clear_cache

    print(cache_folder() if arguments.action == "dir" else f"freed {format_bytes(clear_cache())}")
    return 0
