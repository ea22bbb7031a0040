"""Time pycrust and its peers side by side, in one process."""

import time
from pathlib import Path

import pytest

_lines = []


def pytest_addoption(parser):
    parser.addoption("--data", type=Path, help="folder of cifar10_features.npz and its like")
    parser.addoption("--pick", type=Path, help="the program of examples/native, built")


@pytest.fixture
def data_dir(request):
    return request.config.getoption("--data") or pytest.skip("needs --data DIR")


@pytest.fixture
def report(request):
    """Add a line to the table that ends the run."""
    return lambda text: _lines.append(f"{request.node.name}: {text}")


@pytest.fixture
def race(benchmark, report):
    """Return {name: (best seconds, result)}; the first runner is the one that is benchmarked."""

    def run(runners, rounds=3, warm=True):
        (ours, first), *peers = runners.items()
        result = benchmark.pedantic(first, rounds=rounds, warmup_rounds=int(warm))
        times = {ours: (benchmark.stats.stats.min, result)}
        for name, runner in peers:
            seconds = []
            for _ in range(rounds + warm):
                start = time.perf_counter()
                result = runner()
                seconds.append(time.perf_counter() - start)
            times[name] = (min(seconds), result)
        base = times[ours][0]
        benchmark.extra_info.update({name: seconds for name, (seconds, _) in times.items()})
        report(", ".join(f"{name} {s:.4g} s ({s / base:.2f}x)" for name, (s, _) in times.items()))
        return times

    return run


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("side by side")
    for line in _lines:
        terminalreporter.write_line(line)
