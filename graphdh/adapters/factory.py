"""`create_data_handling`, with pystencils' signature."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Literal, TypedDict, Unpack

from pystencils import Target

from graphdh.adapters.data_handling.handling import GraphDataHandling


class _Options(TypedDict, total=False):
    check: bool
    fast: bool
    compile: Literal["auto", "always"]
    strict: bool
    verify: bool
    simulate_gpu: bool


def create_data_handling(
    domain_size: Sequence[int],
    periodicity: bool | Sequence[bool] = False,
    default_layout: str = "SoA",
    default_target: Target = Target.CPU,
    parallel: bool = False,
    default_ghost_layers: int = 1,
    device_number: int | None = None,
    **options: Unpack[_Options],
) -> GraphDataHandling:
    """A recording data handling. `options` are those of `GraphDataHandling`, such as `check`.

    With `parallel`, it is distributed over the MPI ranks.
    """
    if isinstance(default_target, str):
        default_target = Target[default_target.upper()]
        message = f"a target as a string is deprecated: use {default_target}"
        warnings.warn(message, DeprecationWarning, stacklevel=2)
    kind = GraphDataHandling
    if parallel:
        from graphdh.adapters.distributed.handling import DistributedDataHandling  # starts MPI

        kind = DistributedDataHandling
    return kind(
        domain_size,
        default_ghost_layers,
        default_layout,
        periodicity,
        default_target,
        device_number=device_number,
        **options,
    )
