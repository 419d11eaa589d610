"""wrong-side-swap: a swap acts on the side that the kernels do not use.

Such a swap is right if the other side swaps too, or if its result is carried over. So it is only a
suspect, until the kernel writes the same array again or the program ends.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from graphdh.ir import ops
from graphdh.ir.buffer import Buffer, Name, Side
from graphdh.ir.checks.finding import Finding
from graphdh.ir.checks.steps import Sighting, Step
from graphdh.ir.checks.wording import actor, at, literal

_EXPLAINS = ("stale-host", "stale-device", "lost-write", "uninitialized-read", "stale-ghost")


def wrong_side_swap(steps: Sequence[Step]) -> Iterator[Sighting]:
    used: dict[Name, bool] = {}
    """Whether the last kernel to use the array used this side of it."""
    results: dict[Name, ops.Launch] = {}
    """What has written a name since that name was last swapped."""
    shipped: set[Name] = set()
    suspects: dict[Name, _Suspect] = {}
    buffers: dict[tuple[int, str], dict[Buffer, None]] = {}

    def clear(name: Name) -> _Suspect | None:
        suspect = suspects.get(name)
        for each in suspect.names if suspect else ():
            suspects.pop(each, None)
        return suspect

    def sighting(suspect: _Suspect, times: int) -> Sighting:
        involved = (b for n in suspect.names for b in buffers[n.handling, n.array])
        return Sighting(replace(_finding(suspect), count=times), tuple(involved), _EXPLAINS)

    for step in steps:
        op = step.op
        names = [Name(use.buffer.handling, use.array, use.buffer.side) for use in step.uses]
        for name, use in zip(names, step.uses, strict=True):
            buffers.setdefault((name.handling, name.array), {})[use.buffer] = None
        if isinstance(op, ops.Swap):
            pair = op.first, op.second
            undone = [clear(each) for name in pair for each in (name, name.twin)]
            writers = [results[name.twin] for name in pair if name.twin in results]
            if writers and not any(undone) and all(used.get(name.twin) for name in pair):
                suspects.update(dict.fromkeys(pair, _Suspect(step, pair, writers[0])))
            for name in pair:
                results.pop(name, None)
        elif isinstance(op, ops.Transfer):
            clear(names[0])
            results.pop(names[1], None)
            if names[1] not in suspects:
                shipped.add(names[0])
        elif isinstance(op, ops.Launch):
            for name, use in zip(names, step.uses, strict=True):
                used[name], used[name.twin] = True, False
                clear(name)
                if use.effect.must_write:
                    suspect = suspects.get(name.twin)
                    if suspect and suspect.writer.kernel == op.kernel:
                        clear(name.twin)
                        yield sighting(suspect, step.times)
                    results[name] = op
                    shipped.discard(name)
    for suspect in dict.fromkeys(suspects.values()):
        if not any(name.twin in shipped and name.twin in results for name in suspect.names):
            yield sighting(suspect, 1)


@dataclass(frozen=True, eq=False)
class _Suspect:
    step: Step
    names: tuple[Name, Name]
    writer: ops.Launch


def _finding(suspect: _Suspect) -> Finding:
    first, second = suspect.names
    return suspect.step.finding(
        "wrong-side-swap",
        first.array,
        f"{first.array!r} and {second.array!r} are swapped on the {first.side}, "
        f"but the kernels use them on the {first.side.other}",
        cause=f"{actor(suspect.writer)}, called {at(suspect.writer)}, keeps the arrays it had",
        help=f"call dh.swap({literal(first.array)}, {literal(second.array)}, "
        f"gpu={first.side is Side.HOST})",
    )
