"""The drop-in data handling: its life, and the calls of a time step."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from functools import cache
from sys import _getframe
from typing import Literal, NamedTuple, Self, SupportsIndex, TypeAlias, TypeVar, cast

from pystencils import Target
from pystencils.gpu.gpu_array_handler import GPUArrayHandler, GPUNotAvailableHandler
from pystencils.jit import KernelWrapper
from pystencils.slicing import get_periodic_boundary_src_dst_slices
from pystencils.timeloop import TimeLoop
from pystencils.utils import DotDict

from graphdh.adapters.data_handling.host_methods import HostMethods
from graphdh.adapters.data_handling.mapping import ArrayMapping
from graphdh.adapters.data_handling.stand_ins import NoDevice
from graphdh.adapters.data_handling.table import HandlingTable
from graphdh.adapters.gpu.exchange import exchange_by_kernels
from graphdh.adapters.gpu.simulation import SIMULATED_DEVICE, SimulatedHandler, on_device_of
from graphdh.adapters.kernel_calls import call_kernel
from graphdh.adapters.kernels.wrapper import compiled, is_kernel
from graphdh.adapters.scope import OPEN, Scope
from graphdh.adapters.synchronization import Synchronization
from graphdh.adapters.time_loop import create_time_loop, only_recorded_calls
from graphdh.arrays import Array
from graphdh.graph import Graph, listing
from graphdh.ir.buffer import Origin, Side
from graphdh.options import Options
from graphdh.recording import movement
from graphdh.recording.call_queue import CallQueue
from graphdh.recording.capture import CapturedStep
from graphdh.recording.gates.shortcuts import allow_gate
from graphdh.recording.movement import GhostExchange
from graphdh.recording.watching.watcher import WATCHER
from graphdh.runtime.resources import ArrayHandler

H = TypeVar("H", bound="GraphDataHandling")

_MAPPINGS = {"cpu_arrays": Side.HOST, "gpu_arrays": Side.DEVICE}


class _SavedArray(NamedTuple):
    side: Side
    name: str
    array: Array
    shared_with_script: bool


_Saved: TypeAlias = tuple[dict[str, object], list[_SavedArray], Options]


class GraphDataHandling(HostMethods):
    """A `SerialDataHandling` that records its calls. The options are the flags of `graphdh run`."""

    _table_class = HandlingTable
    _mapping_class = ArrayMapping
    _is_parallel = False
    _stock_class: type | None = None
    """The class that the script asked for, if a trace made this handling in its place."""

    def __init__(
        self,
        domain_size: Sequence[int],
        default_ghost_layers: int = 1,
        default_layout: str = "SoA",
        periodicity: bool | Sequence[bool] = False,
        default_target: Target = Target.CPU,
        array_handler: ArrayHandler | None = None,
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
        simulates = simulate_gpu or (OPEN and OPEN[-1].recorder.options.simulate_gpu)
        if not array_handler and (self._is_parallel or (OPEN and OPEN[-1].distributes)):
            from graphdh.mpi.cards import take_card  # starts MPI

            with SIMULATED_DEVICE.held() if simulates else nullcontext():
                device_number = take_card(device_number)
        if simulates and not isinstance(array_handler, GPUArrayHandler):
            array_handler = SimulatedHandler(device_number or 0)
        super().__init__(
            domain_size,
            default_ghost_layers,
            default_layout,
            periodicity,
            default_target,
            array_handler,
            device_number,
        )
        if type(self.__dict__["array_handler"]) is GPUNotAvailableHandler:
            self.array_handler = NoDevice()
        self._start_recording(options, OPEN[-1] if OPEN else None)

    def _initialize_in_place_of(self, asked_for: type, *args: object, **kwargs: object) -> None:
        self._stock_class = asked_for
        cast("Callable[..., None]", GraphDataHandling.__init__)(self, *args, **kwargs)

    def _start_recording(self, options: Options, scope: Scope | None) -> None:
        """Get an empty table, in this scope or else in one of its own."""
        # A handling that the script asked graphdh for records for as long as it lives.
        outlasts_trace = self._stock_class is None
        if scope is None:
            scope = Scope(options, prints_errors=options.check)
        else:
            scope.admit(options)
            if outlasts_trace:
                scope.hold()
        self._table = table = self._table_class(self, scope, holds_scope=outlasts_trace)
        self.__dict__.update({n: self._mapping_class(table, side) for n, side in _MAPPINGS.items()})

    @property
    def periodicity(self) -> Sequence[bool]:
        # An LBMPeriodicityHandling asks for this when it is made, maybe just after its import.
        if table := self.__dict__.get("_table"):
            table.scope.hooks.follow_imports()
        periodicity: Sequence[bool] = super().periodicity
        return periodicity

    # What was recorded

    @property
    def call_queue(self) -> CallQueue:
        table = self._table
        recorder = table.recorder
        return CallQueue(
            recorder, lambda: table.snapshot().items, lambda: recorder.start.executions
        )

    def clear_recording(self) -> None:
        """Forget the calls so far. In a trace, those of its other containers go too."""
        self._table.recorder.clear()

    def graph(self) -> Graph:
        """The calls on this handling's arrays so far."""
        self._table.scope.note_graph_taken()
        return self._table.snapshot().graph()

    def __str__(self) -> str:
        # A script that never asked for graphdh prints what it always did.
        return super().__str__() if self._stock_class else repr(self)

    def __repr__(self) -> str:
        if self._stock_class:
            return object.__repr__(self)
        head = f"{type(self).__name__} {'×'.join(map(str, self.shape))}"
        return f"{head}\n{listing(self._table.snapshot().program())}"

    # Loops

    def create_timeloop(self, steps: int = 2) -> TimeLoop:
        """A pystencils `TimeLoop` whose runs are recorded here."""
        return create_time_loop(self._table.recorder, steps)

    def capture(self) -> AbstractContextManager[CapturedStep]:
        """Take the calls of a `with` block as one step, without running them."""
        return CapturedStep.taken_from_block(self._table)

    # The calls of a time step

    @only_recorded_calls
    def run_kernel(self, kernel_function: KernelWrapper, **kwargs: object) -> None:
        if not self._table.resubmit(kernel_function, kwargs):
            if is_kernel(kernel_function):
                call_kernel(self._table, kernel_function, kwargs)
            else:
                WATCHER.stop()
                super().run_kernel(kernel_function, **kwargs)

    def get_kernel_kwargs(
        self, kernel_function: KernelWrapper, **kwargs: object
    ) -> list[dict[str, object]]:
        get: Callable[..., list[dict[str, object]]] = super().get_kernel_kwargs
        # lbmpy puts the result into a TimeLoop, and it goes no further.
        if _getframe(1).f_globals.get("__package__") == "lbmpy" and is_kernel(kernel_function):
            compiled(kernel_function).settle_name(kernel_function)
            return self._table.directly(get, kernel_function, **kwargs)
        return get(kernel_function, **kwargs)

    @only_recorded_calls
    def swap(self, name1: str, name2: str, gpu: bool | None = None) -> None:
        subject = "swap", name1, name2, gpu
        if not self._table.resubmit(subject):
            on_gpu = self.default_target.is_gpu() if gpu is None else gpu
            movement.swap(self._table, subject, name1, name2, Side.DEVICE if on_gpu else Side.HOST)

    def synchronization_function(
        self,
        names: str | Sequence[str],
        stencil: str | None = None,
        target: Target | None = None,
        functor: Callable[..., Callable[[Array], object]] | None = None,
        **_: object,
    ) -> Callable[[], None]:
        target = self.default_target if target is None else target
        several = hasattr(names, "__len__") and not isinstance(names, str)
        listed = list(names) if several else [cast("str", names)]
        return Synchronization(self, [self._exchange(n, stencil, target, functor) for n in listed])

    def _exchange(
        self,
        name: str,
        stencil: str | None,
        target: Target,
        functor: Callable[..., Callable[[Array], object]] | None,
    ) -> GhostExchange:
        """Stock works out the directions, and passes them to the functor that it is given here."""
        table, side = self._table, Side.DEVICE if target.is_gpu() else Side.HOST
        if not functor and (known := table.exchanges.get((name, stencil, side))):
            return known
        found = GhostExchange(name, side, stencil, [])

        def make(directions: object, *args: object, **kwargs: object) -> None:
            nonlocal found
            if functor:
                found = GhostExchange(
                    name, side, stencil, None, functor(directions, *args, **kwargs)
                )
                return
            slices = get_periodic_boundary_src_dst_slices(directions, kwargs["ghost_layers"])
            with on_device_of(self.array_handler):
                on_gpu = side is Side.DEVICE
                kernels = exchange_by_kernels(slices, self.dim, kwargs) if on_gpu else None
            found = GhostExchange(name, side, stencil, slices, kernels)

        super().synchronization_function([name], stencil, target, make)
        return found if functor else table.exchanges.setdefault((name, stencil, side), found)

    # Assigning to `cpu_arrays`, and copying

    def __setattr__(self, name: str, value: object) -> None:
        current = self.__dict__.get(name) if name in _MAPPINGS else None
        if not isinstance(current, ArrayMapping):
            super().__setattr__(name, value)
        elif value is not current:
            with self._table.lock:
                # On stock, shallow copies keep the mapping that this object now gives up.
                first, *copies = self._table.sharers
                for other in copies if first is self else [self]:
                    other._leave_table(dropping=None if first is self else name)
                self._assign_mapping(name, cast("Mapping[str, Array]", value))

    def _assign_mapping(self, name: str, mapping: Mapping[str, Array]) -> None:
        self.__dict__[name] = self.__dict__[name]._replaced_by(mapping)

    def _leave_table(self, dropping: str | None) -> None:
        """Go on with a table of its own, which follows the mappings that it has shared."""
        old, shared = self._table, {name: self.__dict__[name] for name in _MAPPINGS}
        old.remove_sharer(self)
        old.recorder.end_epoch()
        self._start_recording(old.recorder.options, old.scope)
        self._table.flag_arrays.handlings.update(old.flag_arrays.handlings)
        for name in shared.keys() - {dropping}:
            self._assign_mapping(name, shared[name])

    def __copy__(self) -> Self:
        copy = object.__new__(type(self))
        copy.__dict__.update(self.__dict__)
        self._table.add_sharer(copy)
        return copy

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """Copies of the handling and of its `cpu_arrays`, made together, belong together."""
        kind, saved = self._stock_class or type(self), self.__reduce_ex__(4)[2]
        copy = memo[id(self)] = _blank(kind)
        copy.__setstate__(deepcopy(cast("_Saved", saved), memo))
        for name in _MAPPINGS:
            setattr(copy, name, memo.setdefault(id(getattr(self, name)), getattr(copy, name)))
        return cast("Self", copy)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        table = self._table
        state = {n: value for n, value in self.__dict__.items() if n not in ("_table", *_MAPPINGS)}
        with table.lock:
            if table.recorder.captured is None:
                table.recorder.catch_up()
            # What the script holds goes as it holds it, so that copies share as the originals do.
            arrays = [
                _SavedArray(side, name, each.lease() if each.leased else each.array, each.leased)
                for side, names in table.names.items()
                for name, each in names.items()
            ]
        return _blank, (self._stock_class or type(self),), (state, arrays, table.recorder.options)

    def __setstate__(self, saved: _Saved) -> None:
        state, arrays, options = saved
        self.__dict__.update(state)
        if self._stock_class and not OPEN:  # Outside a trace, it is what the script asked for.
            self.__class__ = self.__dict__.pop("_stock_class")
            for name, side in _MAPPINGS.items():
                self.__dict__[name] = DotDict({a.name: a.array for a in arrays if a.side is side})
            return
        self._start_recording(options, OPEN[-1] if OPEN else None)
        for side, name, array, shared in arrays:
            origin = Origin.FOREIGN if shared else Origin.HANDLING
            self._table.replace(self._table.name(name, side), array, origin)


allow_gate(GraphDataHandling, "run_kernel", GraphDataHandling.run_kernel)
allow_gate(GraphDataHandling, "swap", GraphDataHandling.swap)


@cache
def mixed_with(ours: type[H], kind: type) -> type[H]:
    """The class that is both. The methods of a subclass that the script wrote come first."""
    if issubclass(ours, kind):
        return ours
    if issubclass(kind, ours):
        return kind
    return type(kind.__name__, (kind, ours), {"__module__": kind.__module__})


def _blank(kind: type) -> GraphDataHandling:
    blank: GraphDataHandling = object.__new__(mixed_with(GraphDataHandling, kind))
    return blank
