import io

import networkx as nx
import pytest
from support import sketches

from graphdh.exporters.graphml import export
from graphdh.ir.dataflow import rolled_graph


def read(program):
    return nx.read_graphml(io.BytesIO(export(program)), force_multigraph=True)


def test_the_file_holds_the_rolled_graph():
    def edges(graph):
        return sorted((a, b, e["kind"], e["distance"]) for a, b, e in graph.edges(data=True))

    program = sketches.naive_gpu()
    assert list(read(program)) == list(rolled_graph(program))
    assert edges(read(program)) == edges(rolled_graph(program))


def test_attributes_keep_their_types():
    assert read(sketches.naive_gpu()).nodes["op13"] == {
        "kind": "kernel",
        "label": "diffuse",
        "side": "device",
        "bytes": 256,
        "file": "port.py",
        "line": 30,
        "seconds": 2e-6,
        "op": "kernel diffuse u.d, conductivity.d -> u_next.d",
        "index": 13,
        "loops": "[0]",
        "count": 50,
    }


@pytest.mark.parametrize("name", sketches.ODD_NAMES)
def test_odd_names_stay_text(name):
    graph = read(sketches.odd(name))
    assert (
        graph.graph["title"] == graph.nodes["op5"]["label"] == graph.nodes["op0.0"]["array"] == name
    )


def test_characters_that_xml_cannot_hold_are_spelt_out():
    assert read(sketches.odd("a\0b")).nodes["op5"]["label"] == "a\\x00b"
