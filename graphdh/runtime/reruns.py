"""Running a fragment again, without reading it, finding its plan or binding its arrays anew."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakValueDictionary

from graphdh.planning.fragment import SlotValues
from graphdh.runtime.backends.interface import Action, Run
from graphdh.runtime.forms import Form
from graphdh.runtime.resources import Resources
from graphdh.runtime.split import Split


class Rerun:
    """A fragment that has run as native code. It keeps no array alive."""

    def __init__(self, form: Form, native: Split, run: Run, recorded: Counter[str]) -> None:
        self.form, self.native = form, native
        self.recorded = recorded
        """The fragment's totals before it was optimised."""
        no_arrays = replace(run.resources, arrays={})
        self.run = Run(no_arrays, run.sites, run.rounds, patient=run.patient)
        self.action: Action | None = None
        """Makes one run, with the scalars in `run.sites`."""

    def bind(self, resources: Resources, sites: Sequence[SlotValues]) -> None:
        """The caller keeps the arrays alive during each run. Raises `Unfit`."""
        held_weakly = replace(resources, arrays=WeakValueDictionary(resources.arrays))
        self.run = Run(held_weakly, sites, self.run.rounds, patient=self.run.patient)
        self.action = self.native.bind(self.run)
