"""Changes to pystencils and lbmpy that stay in only while something needs them."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from inspect import unwrap
from typing import Any

_ABSENT = object()
_LOCK = threading.RLock()


@dataclass(frozen=True)
class Patch:
    """Replace `owner.attribute` by `wrap(the original)`."""

    owner: Any
    attribute: str
    wrap: Callable[[Any], Any]
    loss: str
    """What goes unseen if this version of the library lacks the attribute."""
    adds: bool = False
    """Whether the attribute is new. `wrap` then gets None."""
    needs: tuple[str, ...] = ()
    """The private attributes of the owner's instances on which the replacement relies."""


class PatchSet:
    """Patches that go in at the first `acquire` and come out at the last `release`."""

    def __init__(self, patches: Callable[[], Iterable[Patch]]) -> None:
        self._patches = patches
        self._holders = 0
        self._originals: list[tuple[Patch, Any]] = []
        self.missing: dict[str, str] = {}
        """The loss from each attribute that could not be patched."""

    @property
    def active(self) -> bool:
        return self._holders > 0

    def acquire(self) -> None:
        with _LOCK:
            self._holders += 1
            if self._holders == 1:
                for patch in self._patches():
                    self._apply(patch)

    def release(self) -> None:
        with _LOCK:
            self._holders -= 1
            while self._holders == 0 and self._originals:
                patch, original = self._originals.pop()
                if original is _ABSENT:
                    delattr(patch.owner, patch.attribute)
                else:
                    setattr(patch.owner, patch.attribute, original)

    def _apply(self, patch: Patch) -> None:
        original = getattr(patch.owner, patch.attribute, None)
        lacking = [patch.attribute] if original is None and not patch.adds else _lacking(patch)
        if lacking:
            if lacking[0] not in self.missing:
                self.missing[lacking[0]] = patch.loss
                owner = getattr(patch.owner, "__name__", "")
                message = f"graphdh: this version's {owner} has no {lacking[0]}, so {patch.loss}"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            return
        self._originals.append((patch, vars(patch.owner).get(patch.attribute, _ABSENT)))
        setattr(patch.owner, patch.attribute, patch.wrap(original))


def _lacking(patch: Patch) -> list[str]:
    """Those of `needs` that the owner's constructor does not mention."""
    constructor = getattr(unwrap(patch.owner.__init__), "__code__", None)
    return [name for name in patch.needs if not (constructor and name in constructor.co_names)]
