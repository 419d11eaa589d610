import os
import tempfile
from pathlib import Path

from hypothesis import HealthCheck, settings

# Idle OpenMP threads would otherwise spin, and starve the tests that run beside them.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# One cache for all tests, and not the user's.
os.environ.setdefault(
    "GRAPHDH_CACHE_DIR", str(Path(tempfile.gettempdir(), f"graphdh-tests-{os.getuid()}"))
)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
