"""graphdh's own lines. They go to stderr, since stdout is the script's."""

import sys


def say(text: str) -> None:
    print(f"graphdh: {text}", file=sys.stderr)


def complain(error: object) -> None:
    say(f"error: {error}")
