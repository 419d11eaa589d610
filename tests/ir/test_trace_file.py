import base64
import json
import subprocess
import sys
import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.sketches import allocate, fill, host

from graphdh.ir import ops, trace_file
from graphdh.ir.errors import InvalidProgram
from graphdh.ir.printer import format_program
from graphdh.ir.program import Program, walk
from graphdh.ir.trace_file import decode, encode

TRACES = Path(__file__).parent / "traces"
FIRST, TEXT = ((TRACES / f"version-{n}.json").read_text(encoding="utf-8") for n in (1, 2))


def edited(change):
    document = json.loads(TEXT)
    change(document)
    return json.dumps(document).encode()


def first_loop(document):
    return next(node for node in document["program"]["body"] if node["op"] == "loop")


@pytest.mark.parametrize("version", range(1, trace_file.VERSION + 1))
def test_every_released_version_opens_whole(version):
    program = trace_file.load(TRACES / f"version-{version}.json")
    expected = (TRACES / f"version-{version}.txt").read_text(encoding="utf-8")
    assert format_program(program, sites=True) + "\n" == expected
    assert {type(op) for op, _ in walk(program.body)} == set(get_args(ops.Op))


def test_a_trace_of_format_1_can_be_saved_in_the_present_format():
    program = decode(FIRST.encode())
    assert decode(encode(program)) == program


def test_saving_again_gives_the_same_bytes():
    assert encode(decode(TEXT.encode())) == TEXT.encode()


@pytest.mark.parametrize("value", [float("nan"), float("-inf"), -0.0, 1e-320, 2**64 - 1, 3, 3.0])
def test_a_scalar_comes_back_as_it_was(value):
    program = Program((*allocate(host("u")), fill(host("u"), value=value)))
    assert repr(decode(encode(program)).body[1].scalars) == repr((("value", value),))


def test_a_file_name_that_is_not_utf8_is_saved():
    op = replace(allocate(host("u"))[0], site=ops.Site("caf\udce9.py", 1))
    assert decode(encode(Program((op,)))).body[0].site.file == "caf\\udce9.py"


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("utf-16-be"),
        TEXT.replace("\n", "\r\n").encode(),
        json.dumps(json.loads(TEXT), indent="\t", sort_keys=True).encode(),
    ],
    ids=["bom", "utf-16", "utf-16-be", "crlf", "sorted"],
)
def test_a_trace_saved_again_by_an_editor_opens_the_same(data):
    assert encode(decode(data)) == TEXT.encode()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b" \n", "it is empty"),
        (TEXT.encode()[:3000], "cut short"),
        (TEXT.encode("utf-16")[:3001], "cut short"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not UTF-8"),
        (b"digraph {}", "not valid JSON"),
        (b"[1]", "not a graphdh trace"),
        (b'{"findings": [], "recorded": {}}', "it is a report"),
        (b"[" * 100_000, "nests deeper"),
        (edited(lambda d: d.update(version=3)), "version 3.*newer graphdh"),
        (edited(lambda d: d.pop("version")), "version is missing"),
        (edited(lambda d: d["buffers"].pop()), r"refers to buffers\[\d+\], which is not there"),
        (edited(lambda d: d["program"]["body"].pop(0)), "has no buffer on the host"),
        (edited(lambda d: first_loop(d).update(count=-3)), "the count -3"),
        (
            edited(lambda d: first_loop(d).update(count="3")),
            r"program.body\[\d+\].count should be an integer",
        ),
        (edited(lambda d: first_loop(d).update(op="eval")), "unknown op 'eval'"),
        (edited(lambda d: first_loop(d).update(extra=1)), "unknown key 'extra'"),
        (TEXT.replace('"role":"scalar"', '"role":"data"').encode(), "a scalar for an array"),
        (TEXT.replace('"role":"data"', '"role":"scalar"').encode(), "an array for a scalar"),
        (edited(lambda d: d["expressions"].append(["exec"])), "unknown expression 'exec'"),
        (edited(lambda d: d["expressions"].insert(0, ["cast", "bool", 0])), "which is not there"),
        (edited(lambda d: d["kernels"][1]["body"]["statements"][0].update(target=0)), "cannot be"),
        (edited(lambda d: d["blobs"].append("AAAA")), r"blobs\[\d+\] is damaged"),
        (edited(lambda d: d["regions"].insert(0, [[0, 1, 0]])), r"regions\[0\]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_its_cause(data, cause):
    with pytest.raises(InvalidProgram, match=cause):
        decode(data)


def places(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(inner, dict | list):
            yield from places(inner)


@settings(max_examples=150)
@given(
    st.sampled_from([FIRST, TEXT]),
    st.randoms(use_true_random=True),
    st.sampled_from([None, -1, 0, 3, 2**62, 1e300, "x", [], {}, [[]], True]),
)
def test_any_one_damaged_value_opens_or_is_refused(text, random, junk):
    document = json.loads(text)
    container, key = random.choice(list(places(document)))
    container[key] = junk
    with suppress(InvalidProgram):
        program = decode(json.dumps(document).encode())
        assert encode(decode(encode(program))) == encode(program)


def test_past_the_limits_it_refuses_within_a_cap_on_memory(tmp_path):
    packer = zlib.compressobj(1)
    packed = b"".join(packer.compress(bytes(2**24)) for _ in range(40)) + packer.flush()
    (tmp_path / "bomb.json").write_bytes(
        edited(lambda d: d["blobs"].append(base64.b64encode(packed).decode()))
    )
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(2**33)
    code = """if True:
        import resource, sys
        from graphdh.cli import main
        resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
        sys.exit(sum(main(["check", name]) for name in ("bomb.json", "huge.json")))
    """
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 4
    assert ["limit of" in line for line in result.stderr.splitlines()] == [True, True]


def test_no_command_builds_or_runs_a_traces_code(tmp_path):
    (tmp_path / "run.json").write_text(TEXT, encoding="utf-8")
    code = """if True:
        import sys
        from graphdh.cli import main
        import graphdh.graph
        events = "subprocess.", "os.system", "os.exec", "os.posix_spawn", "ctypes.dlopen"
        sys.addaudithook(lambda e, given: e.startswith(events) and given[0] and print("RAN", given))
        main(["check", "run.json"])
        main(["report", "run.json"])
        sys.exit(main("export run.json --optimize -o a.cpp -o a.cu -o a.perfetto.json".split()))
    """
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert "RAN" not in result.stdout
