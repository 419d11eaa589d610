"""The trace file: a program as versioned JSON. Reading one never runs code from it."""

from __future__ import annotations

import json
import os
from pathlib import Path

import msgspec

from graphdh.ir.body.tree import Body
from graphdh.ir.codec import Decoder, Encoder
from graphdh.ir.collector import without_collection
from graphdh.ir.errors import GraphdhError, InvalidProgram
from graphdh.ir.migration import migrated
from graphdh.ir.program import Program
from graphdh.ir.verifier import MAX_NESTING, verify

FORMAT = "graphdh-trace"
VERSION = 2
MAX_FILE_BYTES = 2**28


class UnreadableTrace(GraphdhError, ValueError):
    pass


@without_collection()
def encode(program: Program) -> bytes:
    """The file's content: one table entry, or top-level op, a line."""
    encoder = Encoder()
    fields = encoder.encode(program)

    def lines(value: object) -> bytes:
        if isinstance(value, list) and value:
            return b"[\n" + b",\n".join(map(msgspec.json.encode, value)) + b"\n]"
        return msgspec.json.encode(value)

    def members(entries: dict[str, object]) -> bytes:
        return b",\n".join(b'"%b": %b' % (k.encode(), lines(v)) for k, v in entries.items())

    head = members({"format": FORMAT, "version": VERSION, **encoder.tables})
    return b'{%b,\n"program": {%b}}\n' % (head, members(fields))


@without_collection()
def decode(data: bytes) -> Program:
    """The verified program in a file's content, or an `InvalidProgram` that names the cause."""
    try:
        document = _parse(data)
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise InvalidProgram(_foreign(document))
        version = document.get("version")
        if type(version) is not int or version < 1:
            raise InvalidProgram("its format version is missing or is not a positive integer")
        if version > VERSION:
            raise InvalidProgram(
                f"it has format version {version}, and this graphdh reads up to {VERSION}: "
                "install a newer graphdh"
            )
        return _program(migrated(document))
    except RecursionError:
        raise InvalidProgram(f"it nests deeper than the limit of {MAX_NESTING} loops") from None


def encode_body(body: Body) -> bytes:
    """One kernel's body alone, which only this version of the format has to read."""
    encoder = Encoder()
    fields = encoder.encode(body)
    return msgspec.json.encode({"version": VERSION, **encoder.tables, "body": fields})


def decode_body(data: bytes) -> Body | None:
    """None if another version of the format wrote it."""
    document = msgspec.json.decode(data)
    if document["version"] != VERSION:
        return None
    body: Body = Decoder(document).decode(Body, document["body"])
    return body


def load(path: str | os.PathLike[str]) -> Program:
    try:
        with Path(path).open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            # A pipe has no size, and asking for the limit would reserve that much memory.
            data = (
                b""
                if size > MAX_FILE_BYTES
                else file.read(size + 1 if size else MAX_FILE_BYTES + 1)
            )
        if max(size, len(data)) > MAX_FILE_BYTES:
            raise InvalidProgram(f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        return decode(data)
    except (OSError, InvalidProgram, MemoryError) as error:
        cause = getattr(error, "strerror", None) or str(error) or "it does not fit in memory"
        raise UnreadableTrace(f"cannot open the trace {os.fspath(path)!r}: {cause}") from error


def _parse(data: bytes) -> object:
    try:
        text = data.decode(json.detect_encoding(data)).strip()
    except UnicodeDecodeError as error:
        if error.end == len(data) and b"{" in data[:8]:
            raise InvalidProgram("it is cut short") from None
        raise InvalidProgram("it is not UTF-8, UTF-16 or UTF-32 text") from None
    if not text:
        raise InvalidProgram("it is empty")
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError as error:
        if "truncated" in str(error) and text.startswith("{"):
            raise InvalidProgram("it is cut short") from None
        raise InvalidProgram(f"it is not valid JSON ({error})") from None


def _foreign(document: object) -> str:
    if isinstance(document, dict) and {"findings", "recorded"} <= document.keys():
        return "it is a report, not a trace: save one with -o run.json"
    if isinstance(document, dict) and "traceEvents" in document:
        return "it is a Perfetto file, not a graphdh trace: save one with -o run.json"
    return "it is JSON, but not a graphdh trace"


def _program(document: dict[str, object]) -> Program:
    try:
        program: Program = Decoder(document).decode(Program, document.get("program"))
        verify(program)
    except (ValueError, OverflowError) as error:
        fault = str(error)
        raise InvalidProgram(
            f"it is inconsistent: {'program' * fault.startswith('.')}{fault}"
        ) from None
    return program
