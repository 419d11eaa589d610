"""Runs a recipe through stock pystencils' kernels, at no more cost per call than the script had."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from graphdh.ir.ops import Launch, Loop, Node, Op
from graphdh.planning.fragment import CallSite, site_number
from graphdh.planning.recipe import Recipe
from graphdh.runtime.backends.stock import Action, prepare
from graphdh.runtime.resources import Resources


def run_on_stock(recipe: Recipe, rounds: int, sites: list[CallSite], resources: Resources) -> None:
    streams = [_stream(site) for site in sites]
    prepared: dict[Op, Action] = {}

    def action(node: Node) -> Action:
        if isinstance(node, Loop):
            count = rounds if node is recipe.long else node.count
            return partial(_loop, count, [action(each) for each in node.body if _acts(each)])
        if node not in prepared:
            prepared[node] = _action(node, streams, resources)
        return prepared[node]

    _loop(1, [action(node) for node in recipe.body if _acts(node)])


def _acts(node: Node) -> bool:
    return isinstance(node, Loop | Launch) or bool(node.effects)


def _loop(count: int, actions: list[Action]) -> None:
    for _ in range(count):
        for action in actions:
            action()


def _action(op: Op, streams: list[Iterator[dict[str, Any]]], resources: Resources) -> Action:
    if not op.scalars:
        return prepare(op, resources)
    stream = streams[site_number(op)]
    if isinstance(op, Launch):
        call: Any = prepare(replace(op, scalars=()), resources)
        return lambda: call(**next(stream))
    return lambda: prepare(replace(op, scalars=tuple(next(stream).items())), resources)()


def _stream(site: CallSite) -> Iterator[dict[str, Any]]:
    values = dict(site.values())
    if not any(isinstance(value, np.ndarray) for value in values.values()):
        return repeat(values)
    columns = (v.tolist() if isinstance(v, np.ndarray) else repeat(v) for v in values.values())
    return (dict(zip(values, row, strict=True)) for row in zip(*columns, strict=False))
