"""One rank of test_sampler_ddp.py: trains under DDP and writes down what it saw."""

import json
import sys
from datetime import timedelta
from pathlib import Path

import torch
from classifiers import mlp, noisy_blobs
from torch import distributed
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import TensorDataset

from pycrust.models import CoresetSampler, coreset, fresh

N, K = 301, 100  # neither divides by three


def train(**options):
    x, given, true = noisy_blobs(N)
    model = DistributedDataParallel(mlp())
    optimiser = torch.optim.Adam(model.parameters(), 0.05)
    data = TensorDataset(x, given, torch.arange(N))
    sampler = CoresetSampler(model, data, K, warmup=2, **options)
    loader = sampler.loader(batch_size=11, weighted=True, mixup=True)

    inferred, epochs = [], []
    model.module.register_forward_pre_hook(
        lambda module, args: None if module.training else inferred.append(len(args[0]))
    )
    for epoch in range(4):
        sampler.set_epoch(epoch)
        epochs.append([])
        for (inputs, labels, rows), weights in loader:
            optimiser.zero_grad()
            (weights @ functional.cross_entropy(model(inputs), labels, reduction="none")).backward()
            optimiser.step()
            epochs[-1] += rows.tolist()
    return {
        "epochs": epochs,
        "inferred": sum(inferred),
        "trust": None if sampler.trust is None else sampler.trust.tolist(),
        "picks": sampler.selection.indices.tolist(),
        "purity": (given == true)[sampler.selection.indices].float().mean().item(),
        "labels agree": torch.equal(sampler.state_dict()["labels"], given),
        # Not a collective, even on a DDP model: the other ranks do not call it.
        "alone": len(coreset(model, data, 5)) if distributed.get_rank() == 0 else None,
    }


def error_of(bad_row=None, **options):
    x, y, _ = noisy_blobs(N)
    if bad_row is not None:
        y[bad_row] = 7
    try:
        CoresetSampler(mlp(), (x, y), K, warmup=0, **options).set_epoch(0)
    except (ValueError, RuntimeError) as error:
        return str(error)
    return None


if __name__ == "__main__":
    folder, rank, ranks = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    store = (folder / "store").as_uri()
    distributed.init_process_group("gloo", store, timedelta(seconds=120), ranks, rank)
    report = {"bad label": error_of(bad_row=150), "own seed": error_of(seed=rank)}
    rows = noisy_blobs(N)[0]
    report["robust"] = train(method="robust", embedding=rows)
    report["fresh"], report["embedding"] = train(), train(embedding=rows)
    fresh._ROWS_PER_JUDGE = N // 2
    report["two judges"], report["embedding, two judges"] = train(), train(embedding=rows)
    (folder / f"{rank}.json").write_text(json.dumps(report))
    distributed.barrier()
    distributed.destroy_process_group()
