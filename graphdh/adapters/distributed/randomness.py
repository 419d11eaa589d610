"""Random numbers on ranks. Each rank draws the same ones, as if there were a single process.

That alone would give every block the same noise, if the script draws it inside `dh.iterate()`. Such
a loop therefore gets the whole domain as its one block, of which each rank keeps its own part.
"""

from __future__ import annotations

import random
from types import FrameType

import numpy as np

from graphdh.adapters.distributed.reach import loop_reaches
from graphdh.adapters.patches import Patch, PatchSet
from graphdh.mpi.meetings import together


def shared_entropy() -> PatchSet:
    """Take over the root's global generators. Under the patch, all ranks seed new ones alike."""
    states = np.random.get_state(), random.getstate(), random.SystemRandom().getrandbits(128)
    of_numpy, of_python, entropy = together("the start of a trace").bcast(states)
    np.random.set_state(of_numpy)
    random.setstate(of_python)
    bits, loss = random.Random(entropy).getrandbits, "unseeded generators differ from rank to rank"
    return PatchSet(lambda: [Patch(np.random.bit_generator, "randbits", lambda _: bits, loss)])


def draws_in_loop(frame: FrameType) -> bool:
    """Whether the `for` loop that the frame is about to enter uses a random generator."""
    return loop_reaches(frame, _is_generator)


def _is_generator(value: object) -> bool:
    generators = np.random.Generator, np.random.RandomState, random.Random
    return isinstance(value, generators) or value is np.random or value is np.random.default_rng
