"""Hugging Face's Trainer, on k samples an epoch."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from transformers import Trainer, TrainerCallback

from pycrust.models import CoresetSampler
from pycrust.models.samples import Samples

STATE_FILE = "coreset_sampler.safetensors"


class CoresetTrainer(Trainer):  # type: ignore[misc]
    """A Trainer whose epochs hold the `k` samples that a `CoresetSampler` draws.

    The step count and the learning-rate schedule follow from k, and checkpoints hold the sampler.
    A Trainer's epochs must be equally long, so those of a warm-up have k random samples.

    Args:
        k: a count, a share or a mapping from label to count.
        sampling: the options of `pycrust.CoresetSampler`, such as `embedding`.
        args, kwargs: Trainer's.

    Attributes:
        sampler: the CoresetSampler, once training has begun.
    """

    def __init__(
        self,
        *args: Any,
        k: int | float | Mapping[int, int],
        sampling: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        if (strategy := self.args.train_sampling_strategy) != "random":
            raise ValueError(
                "CoresetTrainer orders the samples itself, so train_sampling_strategy must be "
                f'"random", got {strategy!r}'
            )
        self.sampler: _EqualEpochs | None = None
        self._k, self._sampling = k, dict(sampling or {})
        self._sampled: tuple[Any, Any] = None, None
        self._loader = None
        self.add_callback(_SetEpoch(self))

    def get_train_dataloader(self) -> Any:
        if self.train_dataset is not None:  # Trainer would pass a stream by, and train on it all.
            Samples(self.train_dataset).indexed_count()
        self._loader = super().get_train_dataloader()
        return self._loader

    def num_examples(self, dataloader: Any) -> int:
        if self.sampler is not None and dataloader is self._loader:
            return len(self.sampler)
        return int(super().num_examples(dataloader))

    def _get_train_sampler(self, train_dataset: Any = None) -> CoresetSampler:
        model, data = self._sampled
        if self.sampler is None or model is not self.model or data is not self.train_dataset:
            args = self.args
            samples = Samples(
                self.train_dataset if train_dataset is None else train_dataset,
                args.per_device_eval_batch_size,
                self._get_collator_with_removed_columns(self.data_collator, "Training"),
                {
                    "num_workers": args.dataloader_num_workers,
                    "multiprocessing_context": args.dataloader_multiprocessing_context,
                },
            )
            options = {"seed": args.seed if args.data_seed is None else args.data_seed}
            self.sampler = _EqualEpochs(self.model, samples, self._k, **options | self._sampling)
            self._sampled = self.model, self.train_dataset
        return self.sampler

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        super()._save_optimizer_and_scheduler(output_dir)
        if self.sampler is not None and self.args.should_save:
            state = self.sampler.state_dict()
            tensors = {name: value for name, value in state.items() if torch.is_tensor(value)}
            rest = {name: json.dumps(state[name]) for name in state.keys() - tensors.keys()}
            save_file(tensors, Path(output_dir, STATE_FILE), rest)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        # Without the file, as under save_only_model, the sampler judges the labels anew.
        if checkpoint and self.sampler and (path := Path(checkpoint, STATE_FILE)).exists():
            with safe_open(path, "pt") as file:
                state = {name: json.loads(text) for name, text in file.metadata().items()}
                state |= {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            self.sampler.load_state_dict(state)


class _EqualEpochs(CoresetSampler):
    """k samples in every epoch, and all of them on each rank: Accelerate deals out the batches."""

    def length(self, epoch: int) -> int:
        return self._job.picks

    def __iter__(self) -> Iterator[int]:
        yield from self._indices()[: len(self)].tolist()


class _SetEpoch(TrainerCallback):  # type: ignore[misc]
    """Accelerate's own `set_epoch` does not reach the sampler of a job that resumes mid-epoch."""

    def __init__(self, trainer: CoresetTrainer) -> None:
        self._trainer = trainer

    def on_epoch_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        if self._trainer.sampler is not None:
            self._trainer.sampler.set_epoch(int(state.epoch or 0))
