"""Writing a file whole or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
from pathlib import Path

from graphdh.ir.errors import GraphdhError


class UnwritableOutput(GraphdhError, OSError):
    def __init__(self, path: str | os.PathLike[str], error: OSError | str) -> None:
        cause = error if isinstance(error, str) else error.strerror or error
        super().__init__(f"cannot write {os.fspath(path)!r}: {cause}")


def require_writable(path: str | os.PathLike[str]) -> None:
    """Raise now if `write_atomically` is sure to fail later. Leaves nothing behind."""
    try:
        if target := _replaceable(path):
            draft = _draft_for(target)
            draft.touch(exist_ok=False)
            draft.unlink()
    except OSError as error:
        raise UnwritableOutput(path, error) from error


def write_atomically(
    path: str | os.PathLike[str], content: bytes | str, *, durable: bool = True
) -> None:
    """Unless it is `durable`, it does not wait for the disk, and a power cut may damage it."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    try:
        if target := _replaceable(path):
            _replace(target, data, durable)
        else:
            Path(path).write_bytes(data)
    except OSError as error:
        raise UnwritableOutput(path, error) from error


def _replaceable(path: str | os.PathLike[str]) -> Path | None:
    """The regular file that `path` leads to; None for a pipe or a device, which must stay."""
    given = Path(path)
    if given.is_dir():
        raise OSError("it is a folder")
    if given.exists() and not os.access(given, os.W_OK):
        raise OSError("it is read-only")
    return None if given.exists() and not given.is_file() else given.resolve()


def _replace(target: Path, data: bytes, durable: bool) -> None:
    draft = _draft_for(target)
    try:
        with draft.open("xb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _draft_for(target: Path) -> Path:
    return target.with_name(f".graphdh-{secrets.token_hex(6)}.tmp")
