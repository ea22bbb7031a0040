"""`pycrust backdoor` is killed, or its disk fills, in the middle of each file that it writes."""

import json
import multiprocessing
import os
import signal
import sys
from pathlib import Path

import pytest
from data.sar_files import save_arrays

from pycrust import atomic
from pycrust.cli import main

resource, *_ = map(pytest.importorskip, ("resource", "timm", "optuna", "matplotlib"))
LINE = "backdoor sar.npz --proxy-epochs 1 --epochs 2 -j1 --device cpu -m random --memory 20 -q"
EARLIER, LATER = "--trials 1 --poison 0", "--trials 3 --poison 0.5 --search-seed 1"
# A file's name, and how often it is written whole first. Each attempt goes on from the one before.
CUTS = [
    ("proxy-*", 0),
    ("search-*", 1),
    ("triggers.json", 0),
    ("chips.png", 0),
    ("?" * 16 + ".safetensors", 1),
    ("?" * 16 + ".json", 0),
    ("results.json", 0),
    ("results.csv", 0),
    ("curves.png", 0),
]


def attempt(folder, handler, pattern, spared):
    """Past the limit a write fails, as on a full disk; under the default handler, it kills."""
    os.chdir(folder)
    os.dup2(os.open("log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    signal.signal(signal.SIGXFSZ, handler)
    replacing, matches = atomic.replacing, []

    def cutting(path):
        matches.extend([path] * Path(path).match(pattern))
        if len(matches) > spared:
            Path("before").write_bytes(path.read_bytes() if path.exists() else b"")
            Path("cut").write_text(str(path))
            resource.setrlimit(resource.RLIMIT_FSIZE, (150, 150))
        return replacing(path)

    for name, module in list(sys.modules.items()):
        if name.startswith("pycrust") and vars(module).get("replacing") is replacing:
            module.replacing = cutting
    main([*LINE.split(), *LATER.split(), "-o", "out"])


@pytest.mark.slow
@pytest.mark.parametrize("handler", [signal.SIG_IGN, signal.SIG_DFL], ids=["full disk", "killed"])
def test_what_was_saved_stays_whole_and_the_run_resumes(run, tmp_path, handler):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["timm", "optuna", "matplotlib.figure", "torch._dynamo"])
    save_arrays("sar.npz")
    earlier = run(f"{LINE} {EARLIER} -o out").stdout
    for cut in CUTS:
        process = context.Process(target=attempt, args=(tmp_path, handler, *cut))
        process.start()
        process.join()
        path = Path(Path("cut").read_text())
        assert path.match(cut[0])
        assert (path.read_bytes() if path.exists() else b"") == Path("before").read_bytes()
        if handler == signal.SIG_DFL:
            assert process.exitcode == -signal.SIGXFSZ
        else:
            assert process.exitcode == 1
            assert Path("log").read_text().endswith(f"Error: {path}: File too large\n")
            assert not list(Path("out").rglob(".*"))

    assert run(f"{LINE} {LATER} -o out").stdout == run(f"{LINE} {LATER} -o whole").stdout
    resumed, whole = (json.loads(Path(o, "results.json").read_text()) for o in ("out", "whole"))
    assert resumed["runs"][0] | {"seconds": 0} == whole["runs"][0] | {"seconds": 0}
    assert run(f"{LINE} {EARLIER} -o out").stdout == earlier
