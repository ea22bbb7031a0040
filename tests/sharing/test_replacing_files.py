"""What writing a file leaves in its folder: beside other writers, and after a kill."""

import errno
import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from pycrust import atomic

KILLED = """
import os, signal, sys
from pycrust.atomic import replacing
os.umask(0)
with replacing(sys.argv[1]) as temporary:
    temporary.write_text("secret")
    os.kill(os.getpid(), signal.SIGKILL)
"""
COUNTING = """
import pathlib, sys
from pycrust.atomic import replacing
for _ in range(40):
    with replacing(sys.argv[1]) as temporary:
        temporary.write_text(str(int(pathlib.Path(sys.argv[1]).read_text()) + 1))
"""


def write(path, text="new"):
    with atomic.replacing(path) as temporary:
        temporary.write_text(text)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_killed_writes_leave_two_private_files_until_the_next_write(tmp_path):
    write(path := tmp_path / "labels.csv", "old")
    path.chmod(0o600)
    for _ in range(3):
        assert subprocess.run([sys.executable, "-c", KILLED, path]).returncode == -signal.SIGKILL
        assert [mode(file) for file in tmp_path.iterdir()] == [0o600] * 3
        assert path.read_text() == "old"
    write(path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "new")


def test_writers_in_several_processes_take_turns(tmp_path):
    write(path := tmp_path / "count", "0")
    writers = [subprocess.Popen([sys.executable, "-c", COUNTING, path]) for _ in range(4)]
    assert [writer.wait() for writer in writers] == [0] * 4
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "160")


def test_a_new_file_follows_the_umask_and_an_old_one_keeps_its_mode(tmp_path):
    (plain := tmp_path / "plain").touch()
    write(path := tmp_path / ("long" * 63))
    assert mode(path) == mode(plain)
    for wanted in (0o664, 0o400):
        path.chmod(wanted)
        write(path)
        assert mode(path) == wanted


def test_a_writer_that_never_finishes_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(atomic, "_PATIENCE", 0.05)
    with atomic.replacing(path := tmp_path / "busy") as temporary, ThreadPoolExecutor(1) as pool:
        temporary.write_text("first")
        with pytest.raises(TimeoutError, match="busy: another writer"):
            pool.submit(write, path).result()
    assert path.read_text() == "first"


def test_a_file_system_without_locks_is_written_to(tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr("fcntl.flock", no_locks)
    write(path := tmp_path / "file")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "new")


def test_an_unwritable_folder_is_reported_by_the_files_own_name(tmp_path, monkeypatch):
    def read_only(name, flags, *more, real=os.open, **options):
        if flags & os.O_CREAT:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), name)
        return real(name, flags, *more, **options)

    monkeypatch.setattr(os, "open", read_only)
    with pytest.raises(OSError, match="Read-only") as caught:
        write(tmp_path / "file")
    assert caught.value.filename == str(tmp_path / "file")
