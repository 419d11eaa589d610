"""The arrays of one `PatchData`."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
from pystencils.grids import PatchData

from graphdh.adapters.container import Container
from graphdh.adapters.kernels.footprint.views import stripped
from graphdh.arrays import Array, on_host
from graphdh.ir.buffer import Buffer, Name, Side
from graphdh.ir.ops import Effect, Fill, HostCall
from graphdh.recording import movement
from graphdh.recording.recorder import Recorder


class PatchTable(Container):
    is_distributed = False

    def __init__(self, recorder: Recorder, dimensions: int) -> None:
        self._keys: dict[str, object] = {}
        """The field or symbol that each array is stored under."""
        self._dimensions = dimensions
        super().__init__(recorder, self._keys)

    def name_for(self, key: object, label: str, array: Array) -> Name:
        """The same at each asking. Keys of one label, such as on cells and vertices, get two."""
        unique, number = label, 1
        while self._keys.setdefault(unique, key) != key:
            number += 1
            unique = f"{label} ({number})"
        return self.name(unique, Side.HOST if isinstance(array, np.ndarray) else Side.DEVICE)

    def adding(self, data: PatchData) -> AbstractContextManager[None]:
        """Around stock's method that makes a new array."""
        return nullcontext()

    def allocate_uniform(self, name: Name, array: Array, is_zero: bool) -> None:
        """Take over a new array that holds zeros, or else the one value of a reduction."""
        with self.lock:
            self.allocate(name, array, may_move=is_zero)
            value = 0 if is_zero else on_host(array).item()
            cells = self.names[name.side][name.array].buffer.cells
            self.recorder.log.append(self.call(Fill(name, cells, scalars=(("value", value),))))

    def stored(self, value: object) -> object:
        """What an entry holds once the script has set it to this."""
        return value

    def swap(self, subject: Hashable, first: Name, second: Name) -> None:
        movement.swap(self, subject, first.array, second.array, first.side)

    def as_numpy(self, name: Name, stock: Callable[[], object]) -> object:
        cells = self.names[name.side][name.array].buffer.cells
        call = self.call(HostCall("asnumpy", (Effect.exact(name, cells),)))
        return self.recorder.perform(call, partial(self.directly, stock))

    def describe(self, buffer: Buffer) -> Buffer:
        field, count = self._keys[buffer.array], self._dimensions
        if not hasattr(field, "get_buffer_spec") or len(buffer.shape) < count:
            return replace(buffer, patch=True)
        try:
            margins = stripped(buffer, None, field) or ((0, 0),)
        except (
            IndexError,
            ValueError,
        ):  # The script has stored an array that the field can't view.
            margins = ((0, 0),)
        widths = {width for pair in margins for width in pair}
        even = len(widths) == 1
        return replace(
            buffer,
            shape=buffer.shape[:count],
            value_shape=buffer.shape[count:],
            ghost_layers=min(widths) if even else 0,
            uneven_layers=() if even else margins,
            patch=True,
        )


def starts_at_zero(field: object) -> bool:
    """A field class of the script's own may fill its new array, or keep it."""
    module = getattr(getattr(field, "create_ndarray", None), "__module__", None) or ""
    return module.startswith(("pystencils.", "lbmpy."))
