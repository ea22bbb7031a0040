"""The command as a process: start-up, pipes and signals, and `info` and `demo`."""

import json
import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest

import pycrust
from pycrust.cli import COMMANDS
from pycrust.cli.sweeps import usable_device

ROOT = os.path.dirname(os.path.dirname(pycrust.__file__))


def start(*arguments):
    return subprocess.Popen(
        [sys.executable, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": ROOT},
        # A test run in the background would pass on that it ignores Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def test_help_names_every_command_and_loads_nothing_heavy():
    out, imports = start("-X", "importtime", "-m", "pycrust", "--help").communicate()
    assert all(name in out.decode() for name in COMMANDS)
    assert not re.search(rb"\| +(torch|timm|sklearn|PIL|faiss|tqdm|safetensors)\n", imports)


def test_a_closed_pipe_is_quiet(run):
    np.save("x.npy", np.zeros((100_000, 1), np.float32))
    with start("-m", "pycrust", "select", "x.npy", "-k1.0", "--method=random", "-q") as process:
        assert process.stdout.readline().strip().isdigit()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_a_long_job_shows_progress_and_stops_quietly_on_ctrl_c(run):
    np.save("x.npy", np.random.default_rng(0).integers(0, 255, (60_000, 1000), np.uint8))
    line = "-m pycrust select x.npy -k 5 --method central --solver exact --threads 1 -o p.csv"
    with start(*line.split()) as process:
        assert b"Selecting" in process.stderr.read(12)
        process.send_signal(signal.SIGINT)
        out, rest = process.communicate(timeout=30)
    assert (out, process.returncode) == (b"", 130)
    assert b"Traceback" not in rest
    assert os.listdir() == ["x.npy"]


def test_info(run):
    facts = pycrust.info()
    text = run("info").stdout
    assert all(word in text for word in (facts["isa"], "Threads", "CUDA", "FAISS"))
    assert json.loads(run("info --json").stdout)["threads"] == facts["threads"]
    assert facts["version"] in run("--version").stdout


def test_the_demo_shows_robust_picks_to_be_clean_and_better(run):
    pytest.importorskip("sklearn")
    rows = re.findall(r"^(\w+) +([\d.]+)% +([\d.]+)%$", run("demo --seeds 2").stdout, re.M)
    table = {method: (float(accuracy), float(purity)) for method, accuracy, purity in rows}
    assert list(table) == ["random", "medoids", "central", "robust"]
    assert 50 < table["random"][1] < 70
    assert table["robust"][1] > 95
    assert table["robust"][0] > table["random"][0] + 5


def test_the_demo_names_its_extra(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.datasets", None)
    assert "'demo' extra" in run("demo", status=1).stderr


def test_the_commands_keep_to_a_containers_cores(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr("pycrust.cli.sweeps.usable_cores", lambda: 2)
    torch.set_num_threads(64)
    usable_device("cpu")
    assert torch.get_num_threads() == 2


@pytest.mark.parametrize(
    ("line", "needed"),
    [
        ("select x.npy -k 5 --labels y.npy -o out.csv", ["filelock", "logging"]),
        ("select both.npz -k 5 --key x --labels y", []),
        ("select small.csv -k 5", ["concurrent", "gzip", "logging", "pycrust.data.layout"]),
    ],
)
def test_a_run_imports_only_the_readers_that_it_needs(blobs, line, needed):
    np.savez("both.npz", x=blobs[0], y=blobs[1])
    np.savetxt("small.csv", blobs[0][:, :4])
    command = [sys.executable, "-X", "importtime", "-m", "pycrust", *line.split(), "-q"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {entry.rpartition("| ")[2].strip() for entry in log.splitlines()}
    heavy = {"torch", "faiss", "scipy", "pandas", "PIL", "tqdm", "safetensors"}
    heavy |= {"concurrent", "filelock", "gzip", "logging"}
    heavy |= {f"pycrust.data.{name}" for name in ("layout", "folders", "embedding", "datasets")}
    assert sorted(imported & heavy) == needed
