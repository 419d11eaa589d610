"""The `graphdh` command."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from io import TextIOWrapper

from graphdh.cli.arguments import command_parser
from graphdh.cli.messages import complain
from graphdh.ir.errors import GraphdhError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and give its exit status: 2 for graphdh's own usage and input errors."""
    try:
        parsed = command_parser().parse_args(arguments)
        module, function = parsed.command
        if function != "run" and isinstance(sys.stdout, TextIOWrapper):  # a script owns its stdout
            sys.stdout.reconfigure(errors="backslashreplace")
        status: int = getattr(import_module(f"graphdh.cli.{module}"), function)(parsed)
    except GraphdhError as error:
        complain(error)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `graphdh check run.json | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status
