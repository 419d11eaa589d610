import csv
import io

import pytest
from support import sketches

from graphdh.exporters.table import COLUMNS, export, rows
from graphdh.ir.program import Program


def read(program):
    return list(csv.DictReader(io.StringIO(export(program), newline="")))


def test_a_kernels_row_has_its_counts_sizes_and_rates():
    assert rows(sketches.naive_gpu())[13] == pytest.approx(
        {
            "index": 13,
            "kind": "kernel",
            "label": "diffuse",
            "side": "device",
            "reads": "u, conductivity",
            "writes": "u_next",
            "loop": 0,
            "depth": 1,
            "count": 50,
            "bytes": 256,
            "total_bytes": 12_800,
            "cells": 16,
            "operations": 64,
            "seconds": 2e-6,
            "total_seconds": 1e-4,
            "bytes_per_second": 128e6,
            "updates_per_second": 8e6,
            "file": "port.py",
            "line": 30,
            "source": "dh.run_kernel(diffuse)",
        }
    )


def test_counts_multiply_through_nested_loops():
    assert [(r["count"], r["loop"]) for r in read(sketches.with_output(20, 100))[3:]] == [
        ("1", ""),
        *[("2000", "1")] * 3,
        ("20", "0"),
    ]


@pytest.mark.parametrize("name", [*sketches.ODD_NAMES, "a,b\nc", "+1", "-1", "@x", " =1", "'a"])
def test_odd_names_come_back_and_start_no_formula(name):
    cell = read(sketches.odd(name))[5]["label"]
    assert cell.removeprefix("'") == name
    assert cell.lstrip()[0] not in "=+-@"


def test_an_empty_program_has_the_header():
    assert export(Program()).split() == [",".join(COLUMNS)]
