import resource
import signal
import subprocess
import sys

import pytest

from graphdh.exporters.files import UnwritableOutput, write_atomically


def test_a_write_that_fails_midway_leaves_the_old_file_and_nothing_else(tmp_path):
    def as_if_the_disk_were_full():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    (tmp_path / "step.svg").write_text("old")
    code = "from graphdh.exporters.files import *; write_atomically('step.svg', 'new' * 999)"
    result = subprocess.run(
        [sys.executable, "-B", "-c", code],
        cwd=tmp_path,
        preexec_fn=as_if_the_disk_were_full,
        capture_output=True,
        text=True,
    )
    assert "cannot write 'step.svg': File too large" in result.stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("step.svg", "old")]


def test_a_link_and_the_files_mode_stay(tmp_path):
    target, link = tmp_path / "target.txt", tmp_path / "link.txt"
    target.touch(0o640)
    link.symlink_to(target)
    write_atomically(link, "ü")
    assert (link.is_symlink(), target.read_bytes(), target.stat().st_mode & 0o777) == (
        True,
        "ü".encode(),
        0o640,
    )


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(UnwritableOutput, match="No such file or directory"):
        write_atomically(tmp_path / "nowhere" / "step.svg", b"")
