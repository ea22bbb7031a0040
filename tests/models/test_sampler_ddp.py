"""CoresetSampler on three gloo ranks, over loopback."""

import json
import os
import subprocess
import sys

import ddp_training
import pytest
from classifiers import mlp, noisy_blobs
from ddp_training import K, N

from pycrust import CoresetSampler

RANKS = 3
# Each run, and how often it passes the model over the data.
PASSES = {"robust": 2, "fresh": 1, "two judges": 1, "embedding": 0, "embedding, two judges": 0}


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    ranks = [
        subprocess.Popen(
            [sys.executable, ddp_training.__file__, folder, str(rank), str(RANKS)], env=environment
        )
        for rank in range(RANKS)
    ]
    try:
        assert [rank.wait(300) for rank in ranks] == [0] * RANKS
    finally:
        for rank in ranks:
            rank.kill()
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(RANKS)]


@pytest.fixture(params=PASSES)
def runs(request, reports):
    return [report[request.param] for report in reports]


def test_ranks_agree_on_one_clean_selection(runs):
    for report in runs:
        assert report["picks"] == runs[0]["picks"] and len(set(report["picks"])) == K
        assert report["purity"] >= 0.97 and report["labels agree"]


@pytest.mark.parametrize(("run", "passes"), PASSES.items())
def test_each_rank_runs_the_model_on_its_shard_only(reports, run, passes):
    assert [report[run]["inferred"] for report in reports] == [passes * n for n in (100, 100, 101)]


def test_ranks_draw_what_one_process_would_from_an_embedding(reports):
    x, given, _ = noisy_blobs(N)
    alone = CoresetSampler(mlp(), (x, given), K, warmup=2, embedding=x)
    alone.set_epoch(3)
    assert reports[1]["embedding"]["trust"] == alone.trust.tolist()
    assert reports[1]["embedding"]["picks"] == alone.selection.indices.tolist()


def test_parts_are_equally_long_and_cover_the_epoch(runs):
    for epoch, rows, length in [(0, range(N), 101), (3, runs[0]["picks"], 34)]:
        parts = [report["epochs"][epoch] for report in runs]
        assert [len(part) for part in parts] == [length] * RANKS
        assert set().union(*parts) == set(rows)


def test_one_rank_can_select_alone(reports):
    assert reports[0]["robust"]["alone"] == 5


def test_a_failure_on_one_rank_reaches_all(reports):
    first, second, third = (report["bad label"] for report in reports)
    assert "got 7 in row 150" in second
    assert first == third == f"rank 1: {second}"


def test_different_seeds_are_refused(reports):
    for report in reports:
        assert "seed must be the same on every rank, got 0 on rank 0 and 1" in report["own seed"]
