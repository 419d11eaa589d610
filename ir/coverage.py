"""How many of a run's kernel calls can be checked, and why the others cannot."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from graphdh.ir.ops import Exchange, Launch, Site
from graphdh.ir.program import Gap, Program, Unrecorded, tally
from graphdh.ir.words import counted

_WHERE = {
    Gap.BARE_ARRAYS: "on arrays of no recorded data handling",
    Gap.EARLIER_CONTAINER: "on a data handling or PatchData from before the trace",
    Gap.CHILD_PROCESS: "in child processes, such as a pool's workers",
    Gap.INNER_TRACE: "in the script's own graphdh.trace()",
}


@dataclass(frozen=True)
class Coverage:
    """Under MPI the numbers are rank 0's, like all totals."""

    checked: int
    opaque: int
    """Calls that are recorded, but of kernels that could not be analysed."""
    unrecorded: tuple[Unrecorded, ...]
    is_empty: bool
    """Whether no rank recorded any kernel call, those on an earlier container aside."""

    def __str__(self) -> str:
        missed = self.opaque + sum(each.calls or 0 for each in self.unrecorded)
        reasons = [f"{self.opaque:,} of kernels that could not be analysed"] * bool(self.opaque)
        text = f"{counted(self.checked, 'kernel call')} checked, {missed:,} not checked"
        reasons += (f"{calls:,} {_WHERE[gap]}" for gap, calls in self._by_gap().items() if calls)
        uncounted = (f", nor any {_WHERE[gap]}" for gap, n in self._by_gap().items() if not n)
        return text + (f" ({', '.join(reasons)})" if reasons else "") + "".join(uncounted)

    @property
    def why_empty(self) -> str:
        """Why no kernel call was recorded, if none was."""
        reasons = [
            reason_for(Unrecorded(gap, None, n or None)) for gap, n in self._by_gap().items()
        ]
        return "; ".join(reasons) or "no kernel was called"

    def _by_gap(self) -> Counter[Gap]:
        calls: Counter[Gap] = Counter()
        for each in self.unrecorded:
            calls[each.gap] += each.calls or 0
        return calls


def coverage(program: Program) -> Coverage:
    calls, unanalysed, earlier = (Counter[Site | None]() for _ in range(3))
    for op, times in tally(program.body):
        if isinstance(op, Launch) or (isinstance(op, Exchange) and op.is_kernel_call):
            calls[op.site] += times
            unanalysed[op.site] += times * bool(op.unseen)
    for each in program.unrecorded:
        earlier[each.site] += (each.calls or 0) * (each.gap is Gap.EARLIER_CONTAINER)
    opaque = (unanalysed - earlier).total()  # so that no call counts twice
    checked = (calls - earlier).total() - opaque
    is_empty = not (checked or opaque) and all(coverage(rank).is_empty for rank in program.ranks)
    return Coverage(checked, opaque, program.unrecorded, is_empty)


def reason_for(unrecorded: Unrecorded) -> str:
    """What is missing from the trace, as a clause."""
    where = _WHERE[unrecorded.gap]
    if unrecorded.calls is None:
        return f"graphdh does not see kernel calls made {where}"
    return f"{counted(unrecorded.calls, 'kernel call')} ran {where}"
