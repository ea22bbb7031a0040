"""Train with Lightning on half of a data set an epoch, while 40% of its labels are wrong."""

import lightning
import torch
from noisy_digits import noisy_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from pycrust.integrations.lightning import Reselect


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10))

    def forward(self, x):
        return self.layers(x)

    def training_step(self, batch):
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 1e-2)


torch.manual_seed(0)
x, y, x_test, y_test = map(torch.as_tensor, noisy_digits(0.4))
dataset, model = TensorDataset(x, y), Classifier()

reselect = Reselect(dataset, 0.5)
trainer = lightning.Trainer(max_epochs=14, callbacks=[reselect], barebones=True)
trainer.fit(model, DataLoader(dataset, batch_size=64, sampler=reselect.sampler))

accuracy = (model(x_test).argmax(1) == y_test).float().mean().item()
print(f"accuracy {accuracy:.3f}")
