"""Damaged input is refused in one line, and a write that fails leaves the earlier file whole."""

import gzip
import io
import re
import resource
import signal
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pycrust.cli import main

X = np.random.default_rng(0).random((6, 3)).round(2)


def written(write, *args, **kwargs):
    file = io.BytesIO()
    write(file, *args, **kwargs)
    return file.getvalue()


TABLE = written(np.savetxt, np.c_[range(6), X], "%g", ",", header="id,a,b,c", comments="")
FILES = {
    "x.npy": written(np.save, X),
    "x.npz": written(np.savez, x=X),
    "packed.npz": written(np.savez_compressed, x=X),
    "x.safetensors": safetensors.numpy.save({"x": X}),
    "x.csv": TABLE,
    "x.csv.gz": gzip.compress(TABLE, mtime=0),
    "labels.csv": b"id;label\n" + b"".join(b"%d;%d\n" % (5 - i, i % 2) for i in range(6)),
    "labels.npy": written(np.save, np.arange(6) % 2),
    "weights.txt": b"1.5\n2\n0\n1e3\n7\n3\n",
    "keep.csv": b"index,weight\n3,1.5\n0,2\n",
    "keep.json": b'{"indices": [3, 0]}',
    "keep.npz": written(np.savez, indices=[3, 0]),
}
PIECES = st.sampled_from([b"", b"\0", b"\xff" * 4, b"9" * 12, b'"', b"\n", b",", b";", b"-", b"("])


@pytest.mark.parametrize("name", FILES)
@settings(
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(data=st.data())
def test_a_mutated_file_is_read_or_refused_by_its_cause(tmp_path, name, data):
    content = bytearray(FILES[name])
    for _ in range(data.draw(st.integers(1, 3))):
        at, piece = (
            data.draw(st.integers(0, len(content))),
            data.draw(PIECES | st.binary(max_size=2)),
        )
        content[at : at + (len(piece) or 9)] = piece
    (tmp_path / name).write_bytes(content)
    (tmp_path / "t.csv").write_bytes(TABLE)
    role = name.partition(".")[0]
    before = [] if role in ("x", "packed") else [str(tmp_path / "t.csv"), f"--{role}"]
    result = CliRunner().invoke(main, ["select", *before, str(tmp_path / name), "-k", "1", "-q"])
    if result.exit_code:
        assert re.match(r"Error: (?!\w+(Error|Exception|error)\b)", result.stderr.splitlines()[-1])
    else:
        assert result.stdout.strip().isdigit()


def zipped(header, megabytes):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("x.npy", header + bytes(megabytes << 20))
    return file.getvalue()


def npy_header(*shape):
    facts = {"descr": "<f4", "fortran_order": False, "shape": shape}
    return written(np.lib.format.write_array_header_1_0, facts)


def endless(piece):
    return gzip.compress(piece * (1 << 20)) * 4000


OVERSIZED = {
    "line.csv.gz": (lambda: endless(b"1"), "a line of over"),
    "late.csv.gz": (lambda: gzip.compress(b"1.5,2\n" * 400_000) + endless(b"1"), "a line of over"),
    "wide.csv": (lambda: b"1," * 2_000_000, "over 1,000,000 columns"),
    "tail.npz": (lambda: zipped(npy_header(4, 4), 100), "longer than its header"),
    "header.npz": (lambda: zipped(b"\x93NUMPY\2\0" + b"\xff" * 4, 100), "array header"),
    "claim.npy": (lambda: npy_header(10**30, 4), "too few"),
    "label.csv": (lambda: b"a,label\n1.5," + b"x" * 9999 + b"\n1.5,b" * 9999, "256 characters"),
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_oversized_input_is_refused_in_little_memory(run, name):
    make, words = OVERSIZED[name]
    Path(name).write_bytes(make())
    tracemalloc.start()
    try:
        message = run(f"select {name} -k 1" + " -l label" * ("label" in name), status=1).stderr
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert name in message and words in message
    assert peak < 80e6


# Past this limit a write fails, as on a full disk; with the signal's default, the process dies.
LIMITED = """
import resource, signal, sys
from pycrust.cli import main
signal.signal(signal.SIGXFSZ, signal.Handlers(int(sys.argv.pop(1))))
resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
main()
"""


@pytest.mark.skipif(not hasattr(resource, "RLIMIT_FSIZE"), reason="needs a limit on file size")
@pytest.mark.parametrize("handler", [signal.SIG_IGN, signal.SIG_DFL], ids=["full disk", "killed"])
@pytest.mark.parametrize(
    "line",
    [
        "select x.npy -k 90 -o out.csv",
        "select x.npy -k 90 -o out.npz",
        "audit x.npy --labels y.npy -o out.json",
        "audit x.npy --labels y.npy --report out.html",
    ],
)
def test_a_failed_write_leaves_the_earlier_file(run, blobs, line, handler):
    run(line)
    output = Path(line.split()[-1])
    before = output.read_bytes()
    command = [sys.executable, "-B", "-c", LIMITED, str(int(handler)), *line.split(), "--seed", "1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == (1 if handler == signal.SIG_IGN else -signal.SIGXFSZ)
    assert output.read_bytes() == before
    if handler == signal.SIG_IGN:
        assert f"{output}: File too large" in done.stderr
        assert sorted(path.name for path in Path().iterdir()) == [output.name, "x.npy", "y.npy"]
