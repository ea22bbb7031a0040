"""Reselect the training set from a Lightning callback."""

from collections.abc import Iterator, Mapping
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import CombinedLoader
from torch import nn
from torch.utils.data import DistributedSampler

from pycrust.models import CoresetSampler
from pycrust.models.samples import as_samples
from pycrust.selection.result import Selection


class Reselect(Callback):  # type: ignore[misc]
    """Trains on the k samples of `data` that a `CoresetSampler` draws in each epoch.

    Give `sampler` to the training DataLoader. Its state is saved in checkpoints.

    Args:
        data, k, options: as for `pycrust.CoresetSampler`.
        model: the classifier, if it is not the LightningModule's own `forward`.
    """

    def __init__(
        self,
        data: Any,
        k: int | float | Mapping[int, int],
        *,
        model: nn.Module | None = None,
        **options: Any,
    ) -> None:
        self.sampler = _Following(as_samples(data).indexed_count())
        self._model, self._arguments, self._options = model, (data, k), options

    @property
    def selection(self) -> Selection | None:
        """The current epoch's samples, or None before the fit and during a warm-up."""
        return None if self.sampler.trainer is None else self.sampler.coreset.selection

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        model = pl_module if self._model is None else self._model
        if type(model).forward is LightningModule.forward and "forward" not in vars(model):
            raise TypeError(
                f"{type(model).__name__} has no forward: give Reselect the classifier as model="
            )
        if stage == "fit" or self.sampler.trainer is None:
            self.sampler.follow(trainer, CoresetSampler(model, *self._arguments, **self._options))
        # Lightning reads an epoch's length only when it reloads, and ours changes after a warm-up.
        trainer.reload_dataloaders_every_n_epochs = 1

    def on_train_batch_start(self, *_: Any) -> None:
        if not self.sampler.drawn:
            raise ValueError(
                "Reselect needs the training DataLoader to have sampler=callback.sampler"
            )

    def state_dict(self) -> dict[str, Any]:
        return self.sampler.coreset.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.sampler.coreset.load_state_dict(state_dict)


class _Following(DistributedSampler[int]):
    """Draws the trainer's current epoch. Its base class tells Lightning not to shard it again."""

    def __init__(self, count: int) -> None:
        self._count = count
        self.trainer: Any = None
        self.drawn, self.shuffle = False, True

    def follow(self, trainer: Trainer, coreset: CoresetSampler) -> None:
        self.trainer, self._coreset, self.drawn = trainer, coreset, False

    @property
    def coreset(self) -> CoresetSampler:
        if self.trainer is None:
            raise ValueError(
                "this sampler draws only in a Trainer that has its Reselect as a callback"
            )
        return self._coreset

    def __len__(self) -> int:
        if self.trainer is None:
            return self._count
        return self.coreset.length(self.trainer.current_epoch)

    def __iter__(self) -> Iterator[int]:
        self.coreset.set_epoch(self.trainer.current_epoch)
        for loader in CombinedLoader(self.trainer.train_dataloader).flattened:
            self._check(loader)
        self.drawn = True
        yield from self.coreset

    def _check(self, loader: Any) -> None:
        """Indices into a split would draw other samples, perhaps held-out ones, from the whole."""
        owners = loader, getattr(loader, "batch_sampler", None)
        is_ours = any(getattr(owner, "sampler", None) is self for owner in owners)
        if is_ours and len(loader.dataset) != self._count:
            raise ValueError(
                f"Reselect was given {self._count} samples, but the training DataLoader has "
                f"{len(loader.dataset)}: give both the same ones"
            )
