"""A compiled kernel, as the recorder sees it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from weakref import WeakKeyDictionary

from pystencils.jit import KernelWrapper

from graphdh.adapters.kernels.capture import capture_of
from graphdh.adapters.kernels.compiler import compiler_of
from graphdh.adapters.kernels.launch import shaping_scalars
from graphdh.adapters.kernels.naming import name_on_stack
from graphdh.adapters.kernels.signature import scalar_types, signature, stable_name
from graphdh.arrays import Array
from graphdh.ir.body.statements import Store, nested
from graphdh.ir.body.tree import Body

_STOCK_CALL = KernelWrapper.__call__


class Compiled:
    """What is worked out once for each `KernelWrapper`. It does not keep the wrapper alive."""

    def __init__(self, wrapper: KernelWrapper) -> None:
        takes = signature(wrapper.kernel)
        self.side, self.arrays = takes.side, takes.arrays
        self.index_lists, self.writable = takes.index_lists, takes.writable
        self.results = frozenset(takes.arrays) - {f.name for f in wrapper.kernel.get_fields()}
        """The arrays that take the results of reductions."""
        self.dimensions: dict[str, int | None] = {
            f.name: getattr(f, "spatial_dimensions", None) for f in wrapper.kernel.get_fields()
        }
        """How many of each field's axes are spatial, where it says so."""
        self.keeps_state = _keeps_state(capture_of(wrapper.kernel).body)
        """Whether it writes into its index list, and only values, which name no cell."""
        self.scalars = scalar_types(wrapper.kernel)
        self.shaping = shaping_scalars(wrapper.kernel)
        self.compiler = compiler_of(wrapper).command
        self.name: str | None = None
        self._named = stable_name(wrapper.kernel) != "kernel"
        self._bare = getattr(wrapper, "_view_mappings", None) == {} and hasattr(
            wrapper, "_invocable"
        )

    def settle_name(self, wrapper: KernelWrapper, name: str | None = None) -> str | None:
        """The kernel's name, settled at the first asking; None leaves it to what it writes."""
        if not self._named:
            self.name, self._named = name or name_on_stack(wrapper), True
        return self.name

    def invoke(self, wrapper: KernelWrapper) -> Callable[..., None]:
        """Calls the kernel, past the hook."""
        return wrapper._invocable if self._bare else partial(_STOCK_CALL, wrapper)

    def on_arrays(self, wrapper: KernelWrapper, arrays: Mapping[str, Array]) -> Callable[..., None]:
        """As `invoke`, for these arrays. The views that stock takes at each call are taken once."""
        fields = getattr(wrapper, "_view_mappings", None)
        if fields is None or not hasattr(wrapper, "_invocable"):
            return partial(_STOCK_CALL, wrapper, **arrays)
        views = {n: fields[n].view_ndarray(a) if n in fields else a for n, a in arrays.items()}
        return partial(wrapper._invocable, **views)


def _keeps_state(body: Body | None) -> bool:
    if not body or body.opaque:
        return False
    targets = (each.target for each in nested(body.statements) if isinstance(each, Store))
    members = [target for target in targets if target.field == body.index_list]
    return bool(members) and all(member.type.is_float for member in members)


_COMPILED: WeakKeyDictionary[KernelWrapper, Compiled] = WeakKeyDictionary()


def compiled(wrapper: KernelWrapper) -> Compiled:
    return _COMPILED.get(wrapper) or _COMPILED.setdefault(wrapper, Compiled(wrapper))


def call_unrecorded(wrapper: KernelWrapper, /, **keywords: object) -> None:
    _STOCK_CALL(wrapper, **keywords)


def is_kernel(function: object) -> bool:
    """Whether calling it does nothing but call a compiled kernel."""
    return isinstance(function, KernelWrapper) and type(function).__call__ is KernelWrapper.__call__
