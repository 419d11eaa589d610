import gc
import os
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Idle OpenMP threads would otherwise spin, and starve the tests that run beside them.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# One cache for all tests, and not the user's.
os.environ.setdefault(
    "GRAPHDH_CACHE_DIR", str(Path(tempfile.gettempdir(), f"graphdh-tests-{os.getuid()}"))
)

# A shell starts its background jobs with Ctrl-C ignored, and the tests of it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def nothing_left_by_earlier_tests():
    """Which tests ran before in this process differs from run to run under xdist."""
    from graphdh.adapters import hooks
    from graphdh.adapters.kernels import wrapper  # OpenMP must load after its settings above

    if hooks._PYSTENCILS.active:  # held by a handling in a reference cycle
        gc.collect()
    wrapper._COMPILED.clear()  # A shared kernel keeps the name that its first caller had for it.


@pytest.fixture
def unwatched():
    """As on Python 3.11 or beside a debugger: an array that is held may be used at any time."""
    if hasattr(sys, "monitoring"):
        sys.monitoring.use_tool_id(sys.monitoring.DEBUGGER_ID, "a debugger")
    yield
    if hasattr(sys, "monitoring"):
        sys.monitoring.free_tool_id(sys.monitoring.DEBUGGER_ID)
