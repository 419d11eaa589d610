"""The command's flags. The notebook magics take those of `run`."""

from __future__ import annotations

import argparse
import shlex
from functools import partial
from typing import NoReturn

from graphdh import __version__
from graphdh.exporters.figure import VIEWS
from graphdh.ir.errors import GraphdhError
from graphdh.options import UsageError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


def _trace(flags: str, path: str) -> str:
    """Refuse a script in place of a trace, and name the `flags` of `run` that were meant."""
    if path.lower().endswith((".py", ".ipynb")):
        command = f"graphdh run {flags} {shlex.quote(path)}"
        # Not a UsageError: that is a ValueError, whose text argparse would replace.
        raise GraphdhError(f"{path!r} is a script, not a saved trace: use `{command}`")
    return path


def command_parser() -> _Parser:
    parser = _Parser(prog="graphdh", description="See, check and speed up pystencils simulations.")
    parser.add_argument("--version", action="version", version=f"graphdh {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def command(name: str, module: str, summary: str, usage: str | None = None) -> _Parser:
        sub = commands.add_parser(
            name, help=summary, description=summary, usage=usage, allow_abbrev=False
        )
        sub.set_defaults(command=(module, name))
        return sub

    usage = "graphdh run [flags] (script.py | notebook.ipynb | -m module) [its arguments]"
    run = command("run", "run", "run a script and record its data handling", usage)
    _add_run_flags(run)
    run.add_argument(
        "--mpi", action="store_true", help="distribute data handlings and PatchData over MPI ranks"
    )
    run.add_argument(
        "--as-serial",
        action="store_true",
        help="with --mpi: every rank gets what the serial script would, and only the root prints",
    )
    options = (action for action in run._actions if action.dest != "help")
    # For each flag, whether it takes a value.
    run.set_defaults(own_flags={flag: o.nargs != 0 for o in options for flag in o.option_strings})
    run.add_argument(
        "-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m"
    )
    run.add_argument("script", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)

    export = command("export", "saved", "write a saved trace in other formats")
    export.add_argument("trace", metavar="TRACE", type=partial(_trace, "-o PATH"))
    _add_outputs(export, required=True)
    export.add_argument("--optimize", action="store_true", help="export it after the passes")

    check = command("check", "saved", "look for mistakes in a saved trace")
    check.add_argument("trace", metavar="TRACE", type=partial(_trace, "--check"))
    _add_judgement(check)

    report = command("report", "table", "tabulate many saved traces")
    report.add_argument("traces", metavar="TRACE", nargs="+")
    report.add_argument("-o", dest="output", metavar="TABLE.csv", help="write it here, as CSV")

    cache = command("cache", "saved", "show or clear the cache of compiled loops")
    cache.add_argument("action", choices=("dir", "clear"))
    return parser


def magic_parser() -> _Parser:
    parser = _Parser(prog="graphdh run", add_help=False, allow_abbrev=False)
    _add_run_flags(parser)
    parser.set_defaults(shows_picture=True, mpi=False, as_serial=False)
    return parser


def _add_run_flags(run: _Parser) -> None:
    _add_outputs(run, required=False)
    run.add_argument("--report", metavar="PATH", help="write the JSON report")
    run.add_argument(
        "--check", action="store_true", help="look for mistakes and print the findings"
    )
    _add_judgement(run)
    run.add_argument("--fast", action="store_true", help="optimise and replay loops natively")
    run.add_argument(
        "--compile",
        choices=("auto", "always"),
        default="auto",
        help="with --fast: compile when it pays (default), or every loop",
    )
    for flag, meaning in (
        ("--strict", "with --fast: fail rather than fall back"),
        ("--verify", "with --fast: compare with stock pystencils as it goes"),
        ("--simulate-gpu", "run GPU targets on the simulated device"),
    ):
        run.add_argument(flag, action="store_true", help=meaning)


def _add_outputs(sub: _Parser, required: bool) -> None:
    sub.add_argument(
        "-o",
        dest="outputs",
        metavar="PATH",
        action="append",
        default=[],
        required=required,
        help="export; repeatable; the suffix picks the format, such as .svg, .html or .json",
    )
    sub.add_argument(
        "--view", choices=VIEWS, default="run", help="draw the whole run (default), or one step"
    )
    sub.add_argument(
        "--hide",
        metavar="PATTERN",
        action="append",
        default=[],
        help="leave out the kernels, kinds of op, arrays or functions that fit; repeatable",
    )
    sub.add_argument(
        "--no-lines", dest="lines", action="store_false", help="leave out the script's lines"
    )
    sub.set_defaults(shows_picture=False)


def _add_judgement(sub: _Parser) -> None:
    sub.add_argument(
        "--ignore",
        metavar="CODE[:ARRAY]",
        action="append",
        default=[],
        help="silence a finding; repeatable",
    )
    sub.add_argument(
        "--fail-on",
        choices=("error", "warning"),
        help="the mildest finding that gives exit status 1 (default: error)",
    )
