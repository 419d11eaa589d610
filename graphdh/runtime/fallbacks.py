"""What was left to stock pystencils, why, and how many calls that cost."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from graphdh.ir.errors import GraphdhError
from graphdh.ir.printer import format_site
from graphdh.ir.program import Fallback

_NEGLIGIBLE_SHARE = 0.01


class FallbackError(GraphdhError):
    """Under `strict`, something had to run on stock pystencils."""


class Fallbacks:
    def __init__(self) -> None:
        self._calls: Counter[Fallback] = Counter()
        self._reported: dict[Fallback, None] = {}
        self._put_off: list[FallbackError] | None = None

    def charge(self, cause: Fallback, calls: int) -> None:
        """So many more calls ran on stock pystencils for this cause, reported or not."""
        self._calls[cause] += calls

    def report(self, cause: Fallback, strict: bool) -> None:
        """The user should hear of this cause. With `strict`, that is an error."""
        self._reported[cause] = None
        if strict:
            where = f"{format_site(cause.site)}: " if cause.site else ""
            if self._put_off is None:
                raise FallbackError(where + cause.reason)
            self._put_off.append(FallbackError(where + cause.reason))

    @contextmanager
    def raising_later(self) -> Iterator[None]:
        """At the end of the block, which runs calls that the script takes for made."""
        errors = self._put_off = []
        try:
            yield
        finally:
            self._put_off = None
        if errors:
            raise errors[0]

    def listed(self, kernel_calls: int = 0) -> list[Fallback]:
        """Those reported, costliest first, less the negligible ones in a run of this length."""
        found = (replace(cause, calls=self._calls[cause]) for cause in self._reported)
        notable = (each for each in found if each.calls >= _NEGLIGIBLE_SHARE * kernel_calls)
        return sorted(notable, key=lambda each: -each.calls)
