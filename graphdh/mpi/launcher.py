"""What MPICH, Open MPI and Slurm tell a process of its job. MPI itself may not be installed."""

from __future__ import annotations

import os

_RANK_VARIABLES = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID")
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


def is_first_rank() -> bool:
    """True too if no launcher started this process."""
    return next((os.environ[name] for name in _RANK_VARIABLES if name in os.environ), "0") == "0"


def launched_processes() -> int:
    size = next((os.environ[name] for name in _SIZE_VARIABLES if name in os.environ), "")
    return int(size) if size.isdecimal() else 1
