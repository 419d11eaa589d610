"""Fuzzes the trace loader, and what runs on a trace that it accepts. Needs `pip install atheris`.

python benchmarks/fuzz_loader.py -len_control=0 -max_total_time=300 [other libFuzzer flags]

The fuzzer's bytes choose edits to a real trace, since random text is hardly ever a trace at all.
Anything but a `GraphdhError` is a fault.
"""

import json
import sys
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["graphdh"]):
    from graphdh.exporters.registry import exporter_for
    from graphdh.graph import Graph
    from graphdh.ir.errors import GraphdhError
    from graphdh.ir.trace_file import decode

TEXT = (Path(__file__).parents[1] / "tests" / "ir" / "traces" / "version-2.json").read_bytes()
VALUES = [None, True, -1, 0, 1, 2, 3, 7, 2**31, 2**62, 0.5, "", "nan", "host", "device", [], {}]
VALUES += ["data", "scalar", "order", "index list", "object", [0, 2**40, 2]]
SUFFIXES = [
    ".txt",
    ".dot",
    ".csv",
    ".mmd",
    ".graphml",
    ".perfetto.json",
    ".schedule.svg",
    ".cpp",
    ".cu",
]


def places(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(inner, dict | list):
            yield from places(inner)


def edited(choices):
    document = json.loads(TEXT)
    for _ in range(choices.ConsumeIntInRange(1, 3)):
        everywhere = list(places(document))
        container, key = choices.PickValueInList(everywhere)
        match choices.ConsumeIntInRange(0, 2):
            case 0:
                container[key] = json.loads(json.dumps(choices.PickValueInList(VALUES)))
            case 1:
                del container[key]
            case 2:
                other, its_key = choices.PickValueInList(everywhere)
                container[key] = json.loads(json.dumps(other[its_key]))
    data = json.dumps(document).encode()
    if choices.ConsumeIntInRange(0, 15) == 15:
        at = choices.ConsumeIntInRange(0, len(data))
        data = data[:at] + choices.ConsumeBytes(8) + data[at + choices.ConsumeIntInRange(0, 8) :]
    return data


def open_and_use(data):
    choices = atheris.FuzzedDataProvider(data)
    suffix = choices.PickValueInList([None, *SUFFIXES])
    with suppress(GraphdhError):
        program = decode(edited(choices))
        if suffix:
            exporter_for(suffix)(program)
        else:
            Graph(program).report()


if __name__ == "__main__":
    atheris.Setup(sys.argv, open_and_use)
    atheris.Fuzz()
