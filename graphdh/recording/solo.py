"""Under `fast`: a heavy kernel call that cannot wait still runs as native code, on all threads."""

from __future__ import annotations

from time import perf_counter

from graphdh.ir.column import Scalar
from graphdh.recording.buffers import Buffers
from graphdh.recording.call import SAMPLED, Call
from graphdh.recording.fragment import as_program
from graphdh.recording.slots import Values
from graphdh.runtime.backends.interface import Action
from graphdh.runtime.driver import Driver
from graphdh.runtime.reruns import Rerun

_NEVER = 1 << 62


class Solos:
    def __init__(self, driver: Driver, buffers: Buffers) -> None:
        self.driver, self.buffers = driver, buffers
        self.seconds = 0.0
        """That such calls have spent in the driver."""

    def in_place_of(self, call: Call, on_stock: Action) -> Action:
        """For a call that `may_run_alone`, on the arrays that its names denote now."""
        return _Solo(self, call, on_stock).run


class _Solo:
    def __init__(self, solos: Solos, call: Call, on_stock: Action) -> None:
        self._solos, self._call, self._on_stock = solos, call, on_stock
        self._rerun: Rerun | None = None
        self._scalars: dict[str, Scalar] = {}
        self._next_try = SAMPLED

    def run(self, **scalars: Scalar) -> None:
        solos, call, start = self._solos, self._call, perf_counter()
        if rerun := self._rerun:
            if scalars and (scalars != self._scalars or 0 in scalars.values()):  # -0.0 equals 0.0
                self._scalars = scalars
                rerun.run.sites = [Values(sorted((*call.op.scalars, *scalars.items())), False)]
            solos.driver.run_again(rerun)
        elif call.count < self._next_try or scalars != call.scalars_at(call.count):
            self._on_stock(**scalars)
            solos.driver.allowance.spend(on_stock=perf_counter() - start)
            return
        else:
            self._hand_over(scalars)
        solos.seconds += perf_counter() - start

    def _hand_over(self, scalars: dict[str, Scalar]) -> None:
        call, driver = self._call, self._solos.driver
        self._next_try = call.count + 1 + call.count // 4
        program, resources = as_program(self._solos.buffers, (call,), {call: call.count}, {}, {})
        call.stop_sampling()
        rerun, refused = driver.run(program, resources)
        if refused:
            self._next_try = _NEVER
        if rerun:
            rerun.bind(resources, rerun.run.sites)
            self._rerun, self._scalars = rerun, scalars
