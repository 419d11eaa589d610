"""pystencils' slices, as boxes of the serial array."""

from __future__ import annotations

from collections.abc import Sequence

from pystencils.slicing import normalize_slice

from graphdh.ir.region import Box


def selected(slices: object, domain: Sequence[int], outer: int, layers: int) -> Box:
    """The cells that one of pystencils' slices names, in an array with so many ghost `layers`.

    The slice counts from the first of `outer` ghost layers. An integer leaves an axis of length 1.
    """
    axes = [range(layers - outer, layers + length + outer) for length in domain]
    parts = normalize_slice(slices or [slice(None)] * len(axes), [len(axis) for axis in axes])
    return tuple(
        axis[part if isinstance(part, slice) else slice(part, part + 1)]
        for axis, part in zip(axes, parts, strict=True)
    )
