"""Time and memory at ten times the rows, beside what docs/scale.md says that they cost."""

import subprocess
import sys

import pytest

MEASURED = """
import re, sys, time, numpy as np, pycrust
from pycrust import Gradients, ReplayBuffer, StreamSelector, label_trust, select

def stream(x, k):
    selector = StreamSelector(k)
    for at in range(0, len(x), 1000):
        selector.add(x[at : at + 1000])
    return selector.result()

status = lambda name: int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
n, random = int(sys.argv[2]), np.random.default_rng(0)
y, fifties = np.arange(n) % 10, np.arange(n) // 50
x = random.standard_normal((n, 64), np.float32)
x.reshape(-1, 10, 64)[:] += random.standard_normal((10, 64), np.float32)
x *= np.arange(1, 65, dtype=np.float32) ** -0.5
before, start = status("VmRSS"), time.perf_counter()
eval(sys.argv[1])
print(time.perf_counter() - start, (status("VmHWM") - before) / 1024)
"""

# The call, the smaller number of rows, and the power of that number in the documented time.
CALLS = {
    "exact": ("select(x, 200)", 2000, 2),
    "central": ("select(x, 200, method='central')", 3000, 2),
    "Gradients": ("select(Gradients(x, x[:, :10], y), 200, method='medoids')", 6000, 2),
    "classes of 50": ("select(x, 0.1, labels=fifties, method='medoids')", 50_000, 1),
    "classes of 50, central": ("select(x, 0.1, labels=fifties, method='central')", 50_000, 1),
    "classes of 50, refine": (
        "select(x, 0.1, labels=fifties, method='medoids', refine=True)",
        50_000,
        1,
    ),
    "approximate": ("select(x, 1000, solver='approximate')", 100_000, 1),
    "approximate, refine": ("select(x, 200, solver='approximate', refine=True)", 20_000, 1),
    "label_trust": ("label_trust(x, y)", 60_000, 1.5),
    "ReplayBuffer": ("ReplayBuffer(200).update(x, y)", 3000, 2),
    "stream": ("stream(x, 500)", 60_000, 1),
}


@pytest.mark.parametrize("name", CALLS)
def test_tenfold(report, name):
    call, n, power = CALLS[name]
    (small, little), (large, much) = (
        map(
            float,
            subprocess.check_output([sys.executable, "-c", MEASURED, call, str(rows)]).split(),
        )
        for rows in (n, 10 * n)
    )
    report(
        f"{n:,} rows: {small:.3f} s, {little:.0f} MiB; ten times: {large:.2f} s, {much:.0f} MiB; "
        f"{large / small:.1f} times as long, of {10**power:.0f} allowed"
    )
