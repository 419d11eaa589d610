"""Measuring work by counting, which gives the same figure however busy the machine is."""

import sys


def lines_run(action):
    """How many lines of Python `action()` runs."""
    lines = 0

    def count(frame, event, _):
        nonlocal lines
        lines += event == "line"
        return count

    before = sys.gettrace()
    sys.settrace(count)
    try:
        action()
    finally:
        sys.settrace(before)
    return lines
