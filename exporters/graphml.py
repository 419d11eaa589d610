"""The rolled dataflow graph as GraphML, for Gephi, yEd, Cytoscape, igraph and the like."""

from __future__ import annotations

import io
import json
from collections.abc import Callable, Mapping
from typing import Any

import networkx as nx

from graphdh.ir.dataflow import Graph, rolled_graph
from graphdh.ir.printer import format_op, format_operand
from graphdh.ir.program import Program
from graphdh.ir.words import printable


def export(program: Program) -> bytes:
    """The attributes are the networkx graph's, with objects as text and without those of None."""
    graph = rolled_graph(program)
    plain: Graph = nx.MultiDiGraph()
    plain.graph.update(_plain(graph.graph))
    plain.add_nodes_from((node, _plain(attributes)) for node, attributes in graph.nodes.items())
    for number, (source, target, attributes) in enumerate(graph.edges(data=True)):
        plain.add_edge(source, target, f"edge{number}", **_plain(attributes))
    file = io.BytesIO()
    nx.write_graphml_xml(plain, file)
    return file.getvalue()


_AS_TEXT: dict[str, Callable[[Any], str]] = {
    "op": format_op,
    "buffers": lambda buffers: ", ".join(map(format_operand, buffers)),
    "cells": str,
    "loops": json.dumps,
}


def _plain(attributes: Mapping[str, Any]) -> dict[str, str | int | float]:
    values = ((key, _AS_TEXT[key](v) if key in _AS_TEXT else v) for key, v in attributes.items())
    return {key: printable(v) if isinstance(v, str) else v for key, v in values if v is not None}
