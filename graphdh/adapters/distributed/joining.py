"""What changes in a recorder, and in pystencils, once it has a distributed handling."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import pystencils.datahandling

from graphdh.adapters.distributed.boundaries import boundary_patches
from graphdh.adapters.distributed.handling import DistributedDataHandling
from graphdh.adapters.distributed.store import prepare
from graphdh.adapters.kernels.localize import localize_patches
from graphdh.adapters.patches import Patch, PatchSet
from graphdh.mpi import world
from graphdh.mpi.ending import end_job_on_exception
from graphdh.recording.recorder import Recorder


def join(recorder: Recorder) -> None:
    """From here on, all ranks must run the same loops."""
    end_job_on_exception()
    recorder.flush()
    recorder.agree = world.highest


def _parallel_handling(blocks: dict[str, Any], dim: int, **keywords: Any) -> Any:
    periodicity = tuple(map(bool, blocks["periodic"][:dim]))
    return DistributedDataHandling(blocks["cells"][:dim], periodicity=periodicity, **keywords)


def _patches() -> Iterator[Patch]:
    yield from localize_patches(prepare)
    yield from boundary_patches()
    # What `create_data_handling(parallel=True)` asks of waLBerla, in pystencils and lbmpy.
    stand_ins = {
        "wlb": SimpleNamespace(createUniformBlockGrid=dict),
        "ParallelDataHandling": _parallel_handling,
    }
    for name, stand_in in stand_ins.items():
        yield Patch(pystencils.datahandling, name, partial(_instead, stand_in), "", adds=True)


def _instead(stand_in: Any, _: Any) -> Any:
    return stand_in


DISTRIBUTION = PatchSet(_patches)
