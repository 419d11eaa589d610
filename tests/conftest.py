import os

from hypothesis import HealthCheck, settings

# Idle OpenMP threads would otherwise spin, and starve the tests that run beside them.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
