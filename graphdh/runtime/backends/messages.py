"""Runs the stages of a plan that deal with other ranks. Importing this starts MPI."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import assert_never

from graphdh.ir.buffer import Copy
from graphdh.mpi.held import BufferArray, Held
from graphdh.mpi.messages import Messages
from graphdh.planning.messages import Collective, Message, Receive, Send
from graphdh.runtime.backends.interface import Action, Code, Run, Stretch
from graphdh.runtime.backends.stock import copier, with_slot


def exchanging(held: Held, copies: tuple[Copy, ...]) -> Action:
    """A function that makes a whole exchange at once, with one message to each neighbour."""
    messages = Messages([(held, copies)])
    own = tuple(copy for copy in copies if copy.peer is None)
    wrap_around = copier(held.array, own, held.buffer.value_shape)

    def run() -> None:
        messages.start()
        wrap_around()
        messages.finish()

    return run


class MessagesBackend:
    def __init__(self) -> None:
        # A send and its receive are in different stretches, since work runs between them.
        self._in_flight: list[Messages] = []

    def supports(self, stretch: Stretch) -> bool:
        return all(isinstance(stage, Message) for stage in stretch.stages)

    def compile(self, stretch: Stretch) -> Code:
        return _Code(
            [each for each in stretch.stages if isinstance(each, Message)], self._in_flight
        )


class _Code(Code):
    def __init__(self, stages: Sequence[Message], in_flight: list[Messages]) -> None:
        self._stages, self._in_flight = stages, in_flight

    def bind(self, run: Run) -> list[Action]:
        return [action for stage in self._stages for action in self._actions(stage, run)]

    def _actions(self, stage: Message, run: Run) -> list[Action]:
        arrays = run.resources.arrays
        match stage:
            case Send(copies=copies):
                messages = Messages((BufferArray(b, arrays[b]), each) for b, each in copies)
                return [partial(self._in_flight.append, messages), messages.start]
            case Receive():
                return [lambda: self._in_flight.pop().finish()]
            case Collective(launch):
                return [with_slot(launch, run)]
            case _:
                assert_never(stage)
