import time

import numpy as np
import reference
import torch

import pycrust

X, LABELS = reference.blobs(300, 5), np.arange(300) % 3


def test_a_selection_counts_its_work():
    start = time.perf_counter()
    work = pycrust.select(X, 9, labels=LABELS, method="medoids").work
    assert sum(stage.seconds for stage in work.values()) < time.perf_counter() - start
    assert (work["greedy"].calls, work["greedy"].pairs) == (1, 3 * 100 * 100)


def test_the_approximate_solver_looks_at_few_pairs():
    work = pycrust.select(reference.blobs(20_000, 5), 2000, solver="approximate").work
    assert 0 < work["greedy"].pairs < 0.05 * 20_000**2


def test_the_approximate_solver_weighs_few_candidates_for_few_picks():
    work = pycrust.select(reference.blobs(5000, 5), 30, solver="approximate").work
    assert 0 < work["greedy"].pairs < 0.07 * 5000**2


def test_the_stages_show_in_torchs_profiler():
    with torch.profiler.profile() as profile:
        pycrust.select(pycrust.Gradients(X, X[:, :3], LABELS), 9)
    names = {event.key for event in profile.key_averages()}
    assert {f"pycrust::{name}" for name in ("gradients", "search", "vote", "greedy")} <= names
