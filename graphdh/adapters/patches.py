"""Changes to pystencils and lbmpy that stay in only while something needs them."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from inspect import unwrap

from graphdh.ir.collector import without_collection
from graphdh.recording.gates.shortcuts import ungated

_ABSENT = object()
_LOCK = threading.RLock()


@dataclass(frozen=True)
class Patch:
    """Replace `owner.attribute` by `wrap(the original)`."""

    owner: object
    attribute: str
    wrap: Callable[..., object]
    loss: str
    """What goes unseen if this version of the library lacks the attribute."""
    adds: bool = False
    """Whether the attribute is new. `wrap` then gets None."""
    needs: tuple[str, ...] = ()
    """The private attributes of the owner's instances on which the replacement relies."""


@dataclass(frozen=True, eq=False)
class _Applied:
    patch: Patch
    original: object
    replacement: object

    def undo(self) -> bool:
        """Unless something else has been put over the replacement."""
        owner, attribute = self.patch.owner, self.patch.attribute
        if ungated(vars(owner).get(attribute)) is not self.replacement:
            return False
        if self.original is _ABSENT:
            delattr(owner, attribute)
        else:
            setattr(owner, attribute, self.original)
        return True


_RELEASED: list[_Applied] = []
"""Those that nothing needs, but that lie under another set's patch or a script's own.

The collector releases a dropped handling's patches at any moment, so no order can be relied on.
"""


def _undo_released() -> None:
    while undone := next((each for each in _RELEASED[::-1] if each.undo()), None):
        _RELEASED.remove(undone)


class PatchSet:
    """Patches that go in at the first `acquire` and come out at the last `release`.

    The collector is paused in both, or it could release another set halfway through a change.
    """

    def __init__(self, patches: Callable[[], Iterable[Patch]]) -> None:
        self._patches = patches
        self._holders = 0
        self._applied: list[_Applied] = []
        self.missing: dict[str, str] = {}
        """The loss from each attribute that could not be patched."""

    @property
    def active(self) -> bool:
        return self._holders > 0

    def acquire(self) -> None:
        with _LOCK, without_collection():
            self._holders += 1
            if self._holders == 1:
                _undo_released()
                for patch in self._patches():
                    self._apply(patch)

    def release(self) -> None:
        with _LOCK, without_collection():
            self._holders -= 1
            if self._holders == 0:
                _RELEASED.extend(self._applied)
                self._applied.clear()
                _undo_released()

    @contextmanager
    def held(self) -> Iterator[None]:
        self.acquire()
        try:
            yield
        finally:
            self.release()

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
        own, replacement = vars(patch.owner).get(patch.attribute, _ABSENT), patch.wrap(original)
        self._applied.append(_Applied(patch, own, replacement))
        setattr(patch.owner, patch.attribute, replacement)


def _lacking(patch: Patch) -> list[str]:
    """Those of `needs` that the owner's constructor does not mention."""
    constructor = unwrap(getattr(patch.owner, "__init__"))  # noqa: B009
    constructor = getattr(constructor, "__code__", None)
    return [name for name in patch.needs if not (constructor and name in constructor.co_names)]
