"""The drop-in data handling: its life, and the calls of a time step."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cache
from sys import _getframe
from typing import Any, Literal, Self, SupportsIndex
from weakref import WeakMethod, finalize, ref

from pystencils import Target
from pystencils.gpu.periodicity import get_periodic_boundary_functor
from pystencils.slicing import get_periodic_boundary_src_dst_slices
from pystencils.utils import DotDict

from graphdh.adapters.kernels.wrapper import compiled, is_kernel
from graphdh.call_queue import CallQueue
from graphdh.capture import CapturedStep, capture
from graphdh.device import SimulatedArrayHandler
from graphdh.frontend import handling as stock
from graphdh.frontend.timeloop import create_timeloop, only_recorded_calls
from graphdh.graph import Graph, listing
from graphdh.host_methods import HostMethods
from graphdh.ir.buffer import Origin, Side
from graphdh.options import Options
from graphdh.recording import movement
from graphdh.recording.gates import allow_gate
from graphdh.recording.launches import launch
from graphdh.recording.scope import OPEN, Scope
from graphdh.recording.snapshot import Snapshot
from graphdh.recording.store import Arrays, Store

_ARRAYS = {Side.HOST: "cpu_arrays", Side.DEVICE: "gpu_arrays"}


class GraphDataHandling(HostMethods):
    """A `SerialDataHandling` that records its calls. The options are the flags of `graphdh run`."""

    _store_class = Store
    _stock_class: type | None = None
    """The class that the script asked for, if a trace made this handling of it."""

    def __init__(
        self,
        domain_size: Sequence[int],
        default_ghost_layers: int = 1,
        default_layout: str = "SoA",
        periodicity: bool | Sequence[bool] = False,
        default_target: Any = Target.CPU,
        array_handler: Any = None,
        device_number: int | None = None,
        *,
        check: bool = False,
        fast: bool = False,
        compile: Literal["auto", "always"] = "auto",
        strict: bool = False,
        verify: bool = False,
        simulate_gpu: bool = False,
    ) -> None:
        options = Options(check, fast, compile, strict, verify, simulate_gpu)
        if simulate_gpu or (OPEN and OPEN[-1].recorder.simulated):
            array_handler = SimulatedArrayHandler()
        super().__init__(
            domain_size,
            default_ghost_layers,
            default_layout,
            periodicity,
            default_target,
            array_handler,
            device_number,
        )
        if stock.lacks_device(self):
            self.array_handler = stock.NoDevice()
        self._attach(options)

    def _attach(self, options: Options, joined: Scope | None = None) -> None:
        joined = joined or (OPEN[-1] if OPEN else None)
        scope = self._scope = joined or Scope(options)
        scope.require(options)
        self._store = store = self._store_class(scope.recorder, self.fields)
        store.domain, store.periodicity = self.shape, self.periodicity
        store.ghost_layers, store.array_handler = _ghost_layers(self), self.array_handler
        self._recorder, self._index = scope.recorder, store.index
        self._exchanges: dict[object, movement.Exchange] = {}
        self._sharers: list[ref[GraphDataHandling]] = [ref(self)]
        """The handling that made the store, and then its shallow copies."""
        self.__dict__.update({name: Arrays(store, side) for side, name in _ARRAYS.items()})
        if self._stock_class is None:  # it records for as long as it lives, trace or no trace
            if joined:
                scope.hold()
            finalize(store, scope.release)

    @property
    def periodicity(self) -> Any:
        # An LBMPeriodicityHandling asks for this when it is made, maybe just after its import.
        if scope := self.__dict__.get("_scope"):
            scope.hooks.follow_imports()
        return super().periodicity

    # What was recorded

    @property
    def call_queue(self) -> CallQueue:
        store = self._store
        return CallQueue(lambda: _snapshot(store).items)

    def graph(self) -> Graph:
        """The calls on this handling's arrays so far."""
        self._scope.prints_errors &= self._scope in OPEN
        return Graph(_snapshot(self._store).program())

    def __str__(self) -> str:
        # A script that never asked for graphdh prints what it always did.
        return super().__str__() if self._stock_class else repr(self)

    def __repr__(self) -> str:
        if self._stock_class:
            return object.__repr__(self)
        head = f"{type(self).__name__} {'×'.join(map(str, self.shape))}"
        return f"{head}\n{listing(_snapshot(self._store).program())}"

    # Loops

    def create_timeloop(self, steps: int = 2) -> Any:
        """A pystencils `TimeLoop` whose runs are recorded here."""
        return create_timeloop(self._store.recorder, steps)

    def capture(self) -> AbstractContextManager[CapturedStep]:
        """Take the calls of a `with` block as one step, without running them."""
        return capture(self._store)

    # The calls of a time step

    @only_recorded_calls
    def run_kernel(self, kernel_function: Any, **kwargs: Any) -> None:
        if not self._recorder.again((kernel_function, self._index), kwargs):
            if is_kernel(kernel_function):
                launch(self._store, kernel_function, kwargs)
            else:
                super().run_kernel(kernel_function, **kwargs)

    def get_kernel_kwargs(self, kernel_function: Any, **kwargs: Any) -> list[dict[str, Any]]:
        get: Callable[..., list[dict[str, Any]]] = super().get_kernel_kwargs
        # lbmpy puts the result into a TimeLoop, and it goes no further.
        if _getframe(1).f_globals.get("__package__") == "lbmpy" and is_kernel(kernel_function):
            compiled(kernel_function).settle_name(kernel_function)
            return self._store.trusting(get, kernel_function, **kwargs)
        return get(kernel_function, **kwargs)

    @only_recorded_calls
    def swap(self, name1: str, name2: str, gpu: bool | None = None) -> None:
        subject = name1, name2, gpu, self._index
        if not self._recorder.again(subject, None):
            on_gpu = self.default_target.is_gpu() if gpu is None else gpu
            movement.swap(self._store, subject, name1, name2, Side.DEVICE if on_gpu else Side.HOST)

    def synchronization_function(
        self,
        names: Any,
        stencil: str | None = None,
        target: Any = None,
        functor: Any = None,
        **_: Any,
    ) -> Callable[[], None]:
        target = self.default_target if target is None else target
        side = Side.DEVICE if target.is_gpu() else Side.HOST
        names = [names] if isinstance(names, str) or not hasattr(names, "__len__") else list(names)
        plans = [self._exchange(name, stencil, target, side, functor) for name in names]
        return movement.Synchronization(self, plans)

    def _exchange(
        self, name: str, stencil: str | None, target: Any, side: Side, functor: Any
    ) -> movement.Exchange:
        if not functor and (known := self._exchanges.get((name, stencil, side))):
            return known
        plan = movement.Exchange(name, side, stencil, [])

        def make(directions: Any, *arguments: Any, **keywords: Any) -> None:
            if functor:
                plan.slices, plan.functor = None, functor(directions, *arguments, **keywords)
                return
            plan.slices = get_periodic_boundary_src_dst_slices(directions, keywords["ghost_layers"])
            if side is Side.DEVICE and not self._store.recorder.simulated:
                plan.functor = get_periodic_boundary_functor(directions, *arguments, **keywords)

        super().synchronization_function([name], stencil, target, make)
        return plan if functor else self._exchanges.setdefault((name, stencil, side), plan)

    # Copies

    def __setattr__(self, name: str, value: Any) -> None:
        arrays = self.__dict__.get(name) if name in _ARRAYS.values() else None
        if not isinstance(arrays, Arrays):
            super().__setattr__(name, value)
        elif value is not arrays:
            with self._recorder.lock:
                first, *copies = filter(None, (weak() for weak in self._sharers))
                for other in copies if first is self else [self]:
                    other._leave_store(keeping=first is self, assigned=name)
                self.__dict__[name] = self.__dict__[name]._replaced_by(value)

    def _leave_store(self, keeping: bool, assigned: str) -> None:
        """Go on with a store of its own, since a mapping that it shares is being replaced.

        It stays on the shared mappings, except on the `assigned` one unless it is `keeping` that.
        """
        shared = {name: self.__dict__[name] for name in _ARRAYS.values()}
        flags = self._store.flags
        self._sharers[:] = [weak for weak in self._sharers if weak() is not self]
        self._attach(self._recorder.options, self._scope)
        self._store.flags.update(flags)
        for name, mapping in shared.items():
            if keeping or name != assigned:
                self.__dict__[name] = self.__dict__[name]._replaced_by(mapping)

    def __copy__(self) -> Self:
        copy = object.__new__(type(self))
        copy.__dict__.update(self.__dict__)
        self._sharers[:] = [weak for weak in self._sharers if weak() is not None]
        self._sharers.append(ref(copy))
        return copy

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        store = self._store
        if store.recorder.sketch is None:
            store.recorder.before()
        ours = (
            "_scope",
            "_store",
            "_recorder",
            "_index",
            "_exchanges",
            "_sharers",
            *_ARRAYS.values(),
        )
        state = {name: value for name, value in self.__dict__.items() if name not in ours}
        # What the script holds goes as the script holds it, so that copies share as originals do.
        arrays = [
            (side, name, each.lend() if each.leased else each.array, each.leased)
            for side, shelf in store.shelves.items()
            for name, each in shelf.items()
        ]
        kind = self._stock_class or type(self)
        return _blank, (kind,), (state, arrays, store.recorder.options)

    def __setstate__(self, saved: tuple[Mapping[str, Any], list[Any], Options]) -> None:
        state, arrays, options = saved
        self.__dict__.update(state)
        if self._stock_class and not OPEN:
            self.__class__ = self.__dict__.pop("_stock_class")
            for side, attribute in _ARRAYS.items():
                self.__dict__[attribute] = DotDict(
                    {n: array for s, n, array, _ in arrays if s is side}
                )
            return
        self._attach(options)
        for side, name, array, shared in arrays:
            origin = Origin.FOREIGN if shared else Origin.HANDLING
            self._store.replace(self._store.name(name, side), array, origin)


allow_gate(GraphDataHandling, "run_kernel", GraphDataHandling.run_kernel)
allow_gate(GraphDataHandling, "swap", GraphDataHandling.swap)


def adopt(handling: Any) -> None:
    """Turn a stock handling that is not yet initialised into one that a trace records."""
    kind: type = type(handling)
    handling._stock_class, handling.__class__ = kind, _recorded(kind)


@cache
def _recorded(kind: type) -> type[GraphDataHandling]:
    if issubclass(GraphDataHandling, kind):
        return GraphDataHandling
    if issubclass(kind, GraphDataHandling):
        return kind
    return type(kind.__name__, (kind, GraphDataHandling), {"__module__": kind.__module__})


def _ghost_layers(handling: GraphDataHandling) -> Callable[[str], int]:
    """Each array's ghost layers, by a function that does not keep the handling alive."""
    ask, known = WeakMethod(handling.ghost_layers_of_field), dict[str, int]()

    def ghost_layers(name: str) -> int:
        if of_field := ask():
            with suppress(KeyError):
                known[name] = of_field(name)
        return known.get(name, 0)

    return ghost_layers


def _blank(kind: type) -> GraphDataHandling:
    return object.__new__(_recorded(kind))


def _snapshot(store: Store) -> Snapshot:
    return store.recorder.snapshot().of(store.index)
