"""Time selection on a GPU beside a PyTorch greedy and triton-submodular, and print one table.

Every contender starts from the same tensors, is timed to its indices on the host, and has its
cost worked out by the same function. triton-submodular's row holds the faster of its plain and its
lazy greedy. `--device cpu --shrink 20` rehearses the script without a GPU.
"""

import argparse
import importlib.util
import subprocess
import sys
import time
from dataclasses import dataclass

import numpy as np
import torch

import pycrust

SPEED_UP = 10  # the target, over each PyTorch greedy


@dataclass
class Case:
    """Rows in `classes` equal runs, each of which gets an equal share of the `k` picks."""

    name: str
    features: torch.Tensor
    k: int
    logits: torch.Tensor | None = None
    classes: int = 1
    method: str = "medoids"
    solver: str = "exact"
    memory_limit: str | None = None
    target_seconds: float | None = None

    def __post_init__(self):
        size = len(self.features) // self.classes
        self.labels = torch.arange(len(self.features), device=self.features.device) // size


def clustered(n, width, device):
    generator = torch.Generator().manual_seed(0)
    centres = torch.randn(100, width, generator=generator)
    rows = centres[torch.randint(100, (n,), generator=generator)]
    return rows.add_(torch.randn(n, width, generator=generator)).to(device)


def cases(device, shrink):
    classes = max(100 // shrink, 2)
    logits = 3 * torch.randn(classes * 500, classes, generator=torch.Generator().manual_seed(1))
    yield Case(
        f"{classes * 500:,} gradients, {classes} classes, 512 features",
        clustered(classes * 500, 512, device).relu(),
        classes * 50,
        logits.to(device),
        classes,
        target_seconds=0.02,
    )
    for n, width, k, options in [
        (20_000, 64, 1_000, {}),
        (50_000, 64, 500, {}),
        (50_000, 64, 500, {"memory_limit": "12GB"}),
        (6_000, 784, 200, {}),
        (20_000, 64, 1_000, {"method": "central"}),
        (20_000, 784, 1_000, {"method": "central"}),
        (1_000_000, 128, 10_000, {"solver": "approximate", "target_seconds": 2}),
    ]:
        name = " ".join([f"{n // shrink:,} x {width}", options.get("memory_limit", "")])
        yield Case(name.strip(), clustered(n // shrink, width, device), k // shrink, **options)


def with_pycrust(case):
    data = case.features
    if case.logits is not None:
        data = pycrust.Gradients(data, case.logits, case.labels)
    options = {"method": case.method, "solver": case.solver, "memory_limit": case.memory_limit}
    return pycrust.select(data, case.k, **options).indices


def distance_matrices(case, dtype=torch.float32):
    """Return classes x size x size distances, from the factors where the rows are gradients."""
    features = case.features.to(dtype).unflatten(0, (case.classes, -1))
    if case.logits is None:
        return torch.cdist(features, features)
    residuals = case.logits.to(dtype).softmax(1)
    residuals -= torch.nn.functional.one_hot(case.labels, case.classes)
    residuals = residuals.unflatten(0, (case.classes, -1))
    gram = (features @ features.mT).add_(1).mul_(residuals @ residuals.mT)
    squares = gram.diagonal(dim1=1, dim2=2).clone()
    return gram.mul_(-2).add_(squares[:, None]).add_(squares[..., None]).clamp_(min=0).sqrt_()


def as_indices(picks, size):
    """Turn classes x picks positions into row numbers on the host."""
    return (picks.cpu().numpy() + size * np.arange(len(picks))[:, None]).ravel()


def with_torch(case):
    """Greedy k-medoids for all classes at once, with no copy to the host until the end."""
    distances = distance_matrices(case)
    classes, size, _ = distances.shape
    each_class = torch.arange(classes, device=distances.device)
    nearest = torch.full_like(distances[:, :1], torch.inf)
    picks = []
    for _ in range(case.k // classes):
        picks.append(torch.minimum(distances, nearest, out=distances).sum(2).argmin(1))
        nearest = distances[each_class, picks[-1]][:, None]
    return as_indices(torch.stack(picks, 1), size)


def with_lazy_torch(case, batch=256):
    """The same picks, from re-evaluating only the highest bounds; it waits once a batch."""
    distances = distance_matrices(case)
    classes, size, _ = distances.shape
    each_class = torch.arange(classes, device=distances.device)[:, None]
    picks = [distances.sum(2).argmin(1, keepdim=True)]
    nearest = distances[each_class, picks[0]]
    bounds = nearest.sum(2) - torch.minimum(distances, nearest).sum(2)
    while len(picks) < case.k // classes:
        listed = bounds.topk(min(batch, size), sorted=False).indices
        gains = (nearest - distances[each_class, listed]).clamp_(min=0).sum(2)
        best, place = gains.max(1, keepdim=True)
        if (bounds.scatter_(1, listed, gains) <= best).all():
            picks.append(listed.gather(1, place))
            nearest = torch.minimum(nearest, distances[each_class, picks[-1]])
    return as_indices(torch.cat(picks, 1), size)


def with_central_torch(case):
    return as_indices(distance_matrices(case).sum(2).topk(case.k, largest=False).indices, 0)


def with_triton(case, optimizer):
    from triton_submodular.functions import FacilityLocation

    distances = distance_matrices(case)
    similarities = distances.neg_().sub_(distances.min())
    budget = case.k // case.classes
    picks = [FacilityLocation(s, metric=None).maximize(budget, optimizer)[0] for s in similarities]
    return as_indices(torch.stack(picks), similarities.shape[1])


def cost_of(case, indices):
    """Return the mean distance from a row to the nearest pick of its class."""
    picks = torch.as_tensor(indices, device=case.features.device)
    if case.logits is None:
        chosen = case.features[picks].double()
        parts = [torch.cdist(rows.double(), chosen).amin(1) for rows in case.features.split(8192)]
        return torch.cat(parts).mean().item()
    distances = distance_matrices(case, torch.float64)
    rows = distances.flatten(0, 1)[picks.sort().values]
    return rows.unflatten(0, (case.classes, -1)).amin(1).mean().item()


def measure(contender, case):
    """Return the best seconds of up to five runs after a first, and the cost of the picks."""
    seconds = []
    while len(seconds) < 2 or (len(seconds) < 6 and sum(seconds) < 3):
        if case.features.is_cuda:
            torch.cuda.synchronize()
        start = time.perf_counter()
        indices = contender(case)
        seconds.append(time.perf_counter() - start)
    return min(seconds[1:]), cost_of(case, indices)


def measure_triton(arguments, number):
    """Use a process of its own, so that a crash or a hang in its kernels loses one cell only."""
    if importlib.util.find_spec("triton_submodular") is None:
        return "not installed"
    command = [sys.executable, __file__, "--device", arguments.device]
    command += ["--shrink", str(arguments.shrink), "--triton-case", str(number)]
    try:
        output = subprocess.run(command, stdout=subprocess.PIPE, timeout=30, check=False).stdout
        failure = "failed"
    except subprocess.TimeoutExpired as expired:
        output, failure = expired.stdout or b"", "over 30 s"
    results = [tuple(map(float, line.split())) for line in output.splitlines()]
    return min(results, default=failure)


def row(name, result, goal="", met=None):
    verdict = f"{goal}: {'met' if met else 'MISSED'}" if goal else ""
    print(f"| {name} | {result} | {verdict} |", flush=True)


def peer_row(name, result, ours, speed_up=None):
    if isinstance(result, str):
        row(f"... {name}", result)
        return
    ratio, excess = result[0] / ours[0], result[1] / ours[1] - 1
    text = f"{result[0]:.4g} s ({ratio:.1f}x), cost {excess:+.3%}"
    met = speed_up and ratio >= speed_up and excess > -1e-3
    row(f"... {name}", text, speed_up and f"{speed_up}x at equal cost", met)


def report(arguments, number, case):
    rehearsal = arguments.shrink > 1 or not case.features.is_cuda  # the targets do not apply
    limit, speed_up = (None, None) if rehearsal else (case.target_seconds, SPEED_UP)
    ours = measure(with_pycrust, case)
    name = f"{case.name}, k={case.k:,}, {case.solver} {case.method}"
    text = f"{ours[0]:.4g} s, cost {ours[1]:.5g}"
    row(name, text, limit and f"H100 target of {limit} s", limit and ours[0] < limit)
    if case.solver != "exact":  # the peers need all n x n distances
        return
    if case.method == "central":
        peer_row("PyTorch sums", measure(with_central_torch, case), ours, speed_up and 2)
        return
    for name, greedy in [("PyTorch greedy", with_torch), ("PyTorch lazy greedy", with_lazy_torch)]:
        try:
            result = measure(greedy, case)
        except torch.OutOfMemoryError:
            result = "out of memory"
        torch.cuda.empty_cache()
        peer_row(name, result, ours, speed_up)
    peer_row("triton-submodular", measure_triton(arguments, number), ours)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes by this")
    parser.add_argument("--triton-case", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    numbered = enumerate(cases(arguments.device, arguments.shrink))

    if arguments.triton_case is not None:
        case = next(case for number, case in numbered if number == arguments.triton_case)
        for optimizer in ["NaiveGreedyTriton", "LazyGreedyTriton"]:
            print(*measure(lambda c, o=optimizer: with_triton(c, o), case), flush=True)
        return

    print(f"| Check on {arguments.device} | Result | Verdict |\n|---|---|---|")
    for number, case in numbered:
        report(arguments, number, case)


if __name__ == "__main__":
    main()
