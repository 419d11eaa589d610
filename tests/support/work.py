"""Measuring work by counting, which gives the same figure however busy the machine is."""

import gc
import sys
from functools import cache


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


def lines_run_afresh(action):
    """The same, whatever this process did before.

    graphdh's memoised functions outlive a trace, and the n-th container of one trace has buffers
    equal to those of the n-th of another. Earlier garbage may also have finalisers to run.
    """
    memoised = type(cache(len))
    modules = [module for name, module in sys.modules.items() if name.startswith("graphdh.")]
    for each in (value for module in modules for value in vars(module).values()):
        if type(each) is memoised and each.cache_parameters()["maxsize"]:
            each.cache_clear()
    gc.collect()
    return lines_run(action)
