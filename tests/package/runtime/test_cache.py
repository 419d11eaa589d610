import json
import os
import stat
import subprocess
import sys

import pytest

from graphdh.runtime import builder, cache, libraries
from graphdh.runtime.cache import cache_folder, clear_cache

COMPILER = ("g++", "-shared", "-fPIC")
TEXT = 'extern "C" int answer() { return 42; }'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHDH_CACHE_DIR", str(tmp_path / "a кэш"))
    monkeypatch.setattr(cache, "_stand_ins", {})
    return cache_folder()


def built(text=TEXT):
    library = libraries.Library(text, COMPILER)
    libraries.build([library], urgent=True)
    libraries.wait([library], 300)
    return library


def test_a_library_is_built_once_in_a_private_folder(folder):
    assert built().load().answer() == 42
    assert built().build is None
    assert {stat.S_IMODE(path.stat().st_mode) for path in (folder, folder.parent)} == {0o700}


def test_the_default_is_the_users_cache(monkeypatch, tmp_path):
    monkeypatch.delenv("GRAPHDH_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache_folder() == tmp_path / "graphdh" / "native"


def test_flags_and_the_processor_are_part_of_the_key(monkeypatch):
    names = {libraries.Library(TEXT, each).name for each in (COMPILER, (*COMPILER, "-O2"))}
    monkeypatch.setattr(cache, "processor", lambda: "another")
    assert len(names | {libraries.Library(TEXT, COMPILER).name}) == 3


@pytest.mark.parametrize("suffix", [".so", ".sum"])
def test_a_damaged_entry_is_built_again(folder, suffix):
    path = (folder / built().name).with_suffix(suffix)
    path.write_bytes(path.read_bytes()[:50])
    assert libraries.Library(TEXT, COMPILER).load() is None
    assert built().load().answer() == 42


def test_a_cache_that_cannot_be_written_is_done_without(folder):
    folder.parent.write_text("a file")
    assert built().load().answer() == 42


def test_code_is_not_loaded_from_where_others_can_write(folder):
    built()
    folder.chmod(0o777)
    assert libraries.Library(TEXT, COMPILER).load() is None
    assert built().load().answer() == 42


def test_a_failed_build_gives_the_compilers_message():
    with pytest.raises(libraries.BuildError, match="not today"):
        built("#error not today").load()


def test_eight_processes_fill_one_entry_and_compile_it_once(folder, tmp_path):
    folder.mkdir(parents=True, mode=0o700)
    wrapper = tmp_path / "compile"
    wrapper.write_text(f"#!/bin/sh\necho >> '{tmp_path}/calls'\nexec g++ -shared -fPIC \"$@\"\n")
    wrapper.chmod(0o755)
    order = {"folder": str(folder), "units": [("a.so", [str(wrapper)], TEXT)]}
    (tmp_path / "order").write_text(json.dumps(order | {"jobs": 1, "idle": False}))
    processes = []
    for _ in range(8):
        with (tmp_path / "order").open() as given:
            processes.append(
                subprocess.Popen([sys.executable, "-IS", builder.__file__], stdin=given)
            )
    assert [process.wait() for process in processes] == [0] * 8
    assert builder.is_intact(folder / "a.so")
    assert (tmp_path / "calls").read_text() == "\n"


def test_the_entries_used_longest_ago_make_room(tmp_path):
    for age, name in enumerate(["new.so", "old.so", "old.sum", "oldest.json", "new.sum"]):
        (tmp_path / name).write_bytes(bytes(5000))
        os.utime(tmp_path / name, (100 - age, 100 - age))
    (tmp_path / "draft-x").mkdir()
    os.utime(tmp_path / "draft-x", (0, 0))
    builder.trim(tmp_path, limit=16_000)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new.so", "new.sum"]


def test_clearing_leaves_the_users_other_files(folder):
    built()
    (folder.parent / "mine").touch()
    assert clear_cache() > 1000
    assert ([path.name for path in folder.parent.iterdir()], clear_cache()) == (["mine"], 0)
