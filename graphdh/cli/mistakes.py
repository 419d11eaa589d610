"""Command lines that are valid, but seldom do what was meant."""

from __future__ import annotations

import shlex
from argparse import Namespace
from collections.abc import Iterator
from itertools import takewhile

from graphdh.cli.script import Script
from graphdh.mpi.launcher import is_first_rank, launched_processes


def likely_mistakes(arguments: Namespace, script: Script) -> Iterator[str]:
    """One line for each. Under a launcher, only the first rank has any."""
    if not is_first_rank():
        return
    if flags := _flags_after(script, arguments):
        command = f"graphdh run {' '.join(flags)} {'-m ' * script.is_module}"
        yield (
            f"the script gets {', '.join(flags)}, and graphdh does not: graphdh's flags go before "
            f"the script, as in `{command}{shlex.quote(script.name)}`"
        )
    if (size := launched_processes()) > 1 and not arguments.mpi:
        yield (
            f"without --mpi, each of the {size} ranks runs its own copy of the script, and they "
            "may write the same files: add --mpi to split the domain among them"
        )


def _flags_after(script: Script, arguments: Namespace) -> list[str]:
    """graphdh's flags among the script's arguments, with their values. Those that the script
    spells out are taken to be its own."""
    words = list(takewhile(lambda word: word != "--", script.arguments))
    found = []
    for word, following in zip(words, [*words[1:], ""], strict=False):
        flag = word.partition("=")[0]
        if flag in arguments.own_flags and not script.spells_out(flag):
            takes_value = arguments.own_flags[flag] and word == flag and following
            found.append(shlex.join([word, following] if takes_value else [word]))
    return found
