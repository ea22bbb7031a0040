"""A search by FAISS beside forks, and beside the host's own FAISS."""

import os
import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import os, signal, sys, threading, faiss, numpy as np, pycrust
x = np.random.default_rng(0).standard_normal((3000, 64), np.float32)
def ours():
    picks = pycrust.select(x, 20, labels=np.arange(3000) % 3, solver="approximate", threads=2)
    return picks.indices.tolist()
def hosts():
    return faiss.knn(x[:10], x, 1)[1].ravel().tolist()
def repeats_in_a_child(search, wanted):
    if not os.fork():
        signal.alarm(60)
        os._exit(search() != wanted)
    return os.wait()[1] == 0
"""
CASES = {
    "after our search": "assert repeats_in_a_child(ours, ours())",
    "after the host's search": "hosts(); assert repeats_in_a_child(ours, ours())",
    "the host's after ours": "ours(); assert repeats_in_a_child(hosts, list(range(10)))",
    "during another thread's search": """
        wanted, done = ours(), threading.Event()
        def search():
            while not done.is_set():
                ours()
        (thread := threading.Thread(target=search)).start()
        results = [repeats_in_a_child(ours, wanted) for _ in range(3)]
        done.set()
        thread.join()
        assert all(results)
    """,
    "nothing is patched or set": """
        import torch
        from pycrust.selection import faiss_search
        from pycrust.selection.run import Run
        faiss.omp_set_num_threads(3)
        methods = dict(vars(faiss.IndexFlatL2)), faiss.IndexFlatL2.search
        ours()
        index = faiss.IndexFlatL2(64)
        faiss_search._call(index.add_c, Run.of(), torch.from_numpy(x)[5:])  # as on a GPU
        assert (index.reconstruct_n() == x[5:]).all()
        assert (dict(vars(faiss.IndexFlatL2)), faiss.IndexFlatL2.search) == methods
        assert faiss.omp_get_max_threads() == 3 and "faiss.contrib.torch_utils" not in sys.modules
    """,
}


@pytest.mark.parametrize("case", CASES)
def test_faiss_hangs_no_child_and_stays_the_hosts(case):
    script = PRELUDE + textwrap.dedent(CASES[case])
    settings = os.environ | {"PYCRUST_SEARCH": "faiss", "OMP_NUM_THREADS": "2"}
    done = subprocess.run([sys.executable, "-c", script], env=settings, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
