"""Notes the kernel calls that an open trace misses, so that a check can say what it left out."""

from __future__ import annotations

from dataclasses import dataclass

from graphdh.ir.ops import Site
from graphdh.ir.program import Gap, Unrecorded
from graphdh.recording.sites import current_site, is_users, user_frame


@dataclass(slots=True)
class _Count:
    calls: int = 0


class GapLog:
    """What one trace misses between `open` and `close`, by the script's line."""

    def __init__(self) -> None:
        self._counts: dict[tuple[Gap, Site | None], _Count] = {}

    def open(self) -> None:
        _note(Gap.INNER_TRACE)  # From here on, new data handlings join this trace alone.
        _OPEN.append(self)

    def close(self) -> None:
        _OPEN.remove(self)

    def clear(self) -> None:
        self._counts.clear()

    def add(self, gap: Gap, site: Site | None, calls: int) -> None:
        self._counts.setdefault((gap, site), _Count()).calls += calls

    def entries(self) -> tuple[Unrecorded, ...]:
        counts = self._counts.copy()
        # A pool replaces its workers from a thread of its own, which adds nothing to its line.
        located = {gap for gap, site in counts if site}
        return tuple(
            Unrecorded(gap, site, count.calls or None)
            for (gap, site), count in counts.items()
            if site or count.calls or gap not in located
        )


_OPEN: list[GapLog] = []


def note_unrecorded_calls(calls: int) -> None:
    """Kernels have run on a handling whose trace has ended, or on arrays of an unknown class."""
    if calls:
        _note(Gap.BARE_ARRAYS, calls)


def note_child_process() -> None:
    _note(Gap.CHILD_PROCESS)


def _note(gap: Gap, calls: int = 0) -> None:
    if _OPEN:
        site = current_site() if is_users(user_frame()) else None
        for log in tuple(_OPEN):
            log.add(gap, site, calls)
