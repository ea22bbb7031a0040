"""A Lightning run that records what it trains on. As a script: FOLDER, on two DDP ranks."""

import json
import sys
from pathlib import Path

import lightning
import reference
import torch
from torch.utils.data import DataLoader, TensorDataset

from pycrust.integrations.lightning import Reselect

X = torch.as_tensor(reference.blobs(120, 6))
DATA = TensorDataset(X, (X[:, 0] > X[:, 0].median()).long())


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.Linear(8, 2))
        self.rows = {}

    def forward(self, x):
        return self.layers(x)

    def training_step(self, batch):
        rows = (batch[0][:, None] == X).all(2).nonzero()[:, 1].tolist()
        self.rows.setdefault(self.current_epoch, []).extend(rows)
        return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch):
        self.validated = self.current_epoch

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.05)


def fit(folder, epochs, checkpoint=None, workers=0, sampled=True, chosen_from=DATA, **options):
    model, callback = Recorder(), Reselect(chosen_from, 30, warmup=1, every=2)
    trainer = lightning.Trainer(
        max_epochs=epochs,
        callbacks=[callback],
        default_root_dir=folder,
        accelerator="cpu",
        logger=False,
        enable_progress_bar=False,
        **options,
    )
    loader = DataLoader(
        DATA, 16, sampler=callback.sampler if sampled else None, num_workers=workers
    )
    trainer.fit(model, loader, DataLoader(DATA, 120), ckpt_path=checkpoint)
    return model, callback, trainer


if __name__ == "__main__":
    model, callback, trainer = fit(sys.argv[1], 2, devices=2, strategy="ddp")
    facts = {"rows": model.rows[1], "picks": callback.selection.indices.tolist()}
    Path(sys.argv[1], f"{trainer.global_rank}.json").write_text(json.dumps(facts))
