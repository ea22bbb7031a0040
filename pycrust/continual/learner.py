"""Learn one experience after another, keeping a small buffer of the past."""

import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from pycrust.continual.lesson import Lesson
from pycrust.continual.methods import METHODS
from pycrust.continual.settings import Settings
from pycrust.locks import ModelOwner, model_lock, synchronized
from pycrust.models.borrowing import borrowed
from pycrust.models.samples import Pairs
from pycrust.replay.inputs import joined_embedding
from pycrust.selection import checks
from pycrust.selection.arrays import Ints
from pycrust.selection.progress import Progress
from pycrust.selection.run import Run
from pycrust.selection.sealed import Revisions
from pycrust.training import checkpoint, defaults
from pycrust.training.augment import Jitter
from pycrust.training.classifier import Classifier, gather
from pycrust.training.loop import Optimiser, seeded

KIND, VERSION = "pycrust continual learner", 1
Augment = Callable[[Tensor], Tensor] | Literal["auto"] | None


def _no_rows() -> Tensor:
    return torch.zeros(0, dtype=torch.int64)


@dataclass(frozen=True, eq=False)
class Memory:
    """The samples that a learner keeps, on the host.

    Attributes:
        x, y: their inputs and labels, as they were given.
        ids: their places in the stream: the first sample of the first experience is 0.
        columns: what else is stored with each, such as DER's logits or the user's embedding.
    """

    x: Tensor = field(default_factory=_no_rows)
    y: Tensor = field(default_factory=_no_rows)
    ids: Tensor = field(default_factory=_no_rows)
    columns: dict[str, Tensor] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.y)


class Learner(ModelOwner):
    """Class-incremental learning for any classifier that takes one tensor, on its own device.

    Args:
        model: trained in place. Its head grows when a label arrives that it has no output for.
        method: one of `METHODS`.
        memory: the most samples to keep between experiences.
        seed: with the number of the experience, fixes all that is random in it.
        settings: the training budget and the optimiser.
        augment: a function from a batch to a batch, which draws from torch's generator; None; or
            "auto", which is `Jitter()` for images into a convolutional model.
        head: the last layer or its name, where it cannot be found by watching the model run.

    Attributes:
        buffer: the `Memory`.
        counts: for each class, how many samples have carried its label.
        experiences: how many have been learned.
        notes: yours to fill with anything that JSON can hold, such as class names. It is saved.
    """

    def __init__(
        self,
        model: nn.Module,
        method: str = "robust",
        memory: int = 200,
        seed: int = 0,
        *,
        settings: Settings | None = None,
        augment: Augment = "auto",
        head: str | nn.Module | None = None,
    ) -> None:
        self.model, self._classifier = model, Classifier(model, head)
        self.method = checks.one_of(method, "method", list(METHODS))
        self.memory = checks.integer(memory, "memory", 1)
        self.seed = checks.integer(seed, "seed", 0)
        if not isinstance(settings, Settings | None):
            raise TypeError(f"settings must be a Settings, got {type(settings).__name__}")
        if not (augment is None or augment == "auto" or callable(augment)):
            raise TypeError(f'augment must be a function, None or "auto", got {augment!r:.60}')
        self.settings, self.augment = settings or Settings(), augment
        self.buffer, self.experiences = Memory(), 0
        self.counts: Ints = np.zeros(0, np.int64)
        self.notes: dict[str, Any] = {}
        self._state: dict[str, Tensor] = {}
        self._revisions = Revisions()

    @synchronized
    @torch.inference_mode(False)
    def learn(
        self,
        data: Any,
        *,
        embedding: Any = None,
        progress: bool | Callable[[int, int], object] | None = None,
    ) -> None:
        """Learn one experience. After an error or Ctrl-C, learner and model are as they were.

        Args:
            data: a Dataset, a DataLoader or a pair (x, y), with class numbers as labels. It is
                read once, into host memory.
            embedding: for `robust`, a space in which labels can be judged: one row a sample, or a
                function from a batch of inputs to such rows. Give it every time or never.
            progress: True for a bar on standard error, or a function of (epochs done, epochs).
        """
        if embedding is not None and self.method != "robust":
            raise ValueError(f'embedding serves method="robust", but the method is {self.method}')
        random = np.random.default_rng([self.seed, self.experiences])
        seed, epochs = int(random.integers(2**32)), self.settings.all_epochs
        stage, ticks = Progress(progress).stage("learning", epochs), itertools.count(1)
        x, y = gather(self.model, data, seed)
        self._check_inputs(x)
        with seeded(self.model, seed), stage as poll:
            self._classifier.read(x[:2])  # finds the head, and gives lazy layers their shapes
            with self._training(), _undone_on_error(self._classifier):
                self._learn(
                    x, y, embedding, random, lambda: poll and poll(min(next(ticks), epochs))
                )

    def predict(self, x: Any) -> Ints:
        """The likeliest of the classes seen so far, for an array or a tensor of inputs."""
        return np.asarray(self.probabilities(x).argmax(1), np.int64)

    @synchronized
    def probabilities(self, x: Any) -> Any:
        """An n × C float32 array, which is 0 for the classes that have not been seen."""
        if not self.experiences:
            raise ValueError("the learner has learned nothing yet: call learn first")
        if not hasattr(x, "shape"):
            raise TypeError(f"x must be an array or a tensor of inputs, got {type(x).__name__}")
        if not len(x):
            return np.zeros((0, len(self.counts)), np.float32)
        inputs = gather(self.model, Pairs(x, np.zeros(len(x), np.int64)), 0)[0]
        self._check_inputs(inputs)
        logits = self._classifier.read(inputs)[1]
        return logits.masked_fill(torch.from_numpy(self.counts == 0), -torch.inf).softmax(1).numpy()

    @synchronized
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, the buffer and all else that the next experience depends on.

        Raises FileExistsError if the file has changed since this learner loaded or saved it.
        """
        groups: checkpoint.Groups = {
            "model": self._classifier.model.state_dict(),
            "buffer": {"x": self.buffer.x, "y": self.buffer.y, "ids": self.buffer.ids},
            "columns": self.buffer.columns,
            "state": self._state,
        }
        augment: Any = "custom" if callable(self.augment) else self.augment
        facts = {
            **{name: getattr(self, name) for name in ("method", "memory", "seed", "experiences")},
            "counts": self.counts.tolist(),
            "settings": asdict(self.settings),
            "augment": asdict(self.augment) if type(self.augment) is Jitter else augment,
            "head": self._classifier.head_names(),
            "notes": self.notes,
        }
        checkpoint.save(path, KIND, VERSION, groups, facts, self._revisions)

    @classmethod
    @torch.inference_mode(False)
    def load(
        cls, path: str | os.PathLike[str], model: nn.Module, *, augment: Augment = "auto"
    ) -> Learner:
        """The learner saved at `path`, with its weights in `model`, whose head is resized to fit.

        A file cannot hold a function, so pass `augment` again if it was one of your own.
        """
        groups, facts = checkpoint.load(path, KIND, VERSION, revisions := Revisions())
        if augment == "auto":
            augment = Jitter(**saved) if isinstance(saved := facts["augment"], dict) else saved
        settings, head = facts["settings"], facts["head"]
        settings["optimiser"] = settings["optimiser"] and Optimiser(**settings["optimiser"])
        try:
            with model_lock():
                Classifier(model).restore(groups["model"], head)
        except ValueError as error:
            raise ValueError(f"{path} was saved from another network: {error}") from None
        learner = cls(
            model,
            facts["method"],
            facts["memory"],
            facts["seed"],
            settings=Settings(**settings),
            augment=_missing_augment if augment == "custom" else augment,
            head=head[0] if len(head) == 1 else None,
        )
        learner.buffer = Memory(**groups["buffer"], columns=groups["columns"])
        learner.counts = np.array(facts["counts"], np.int64)
        learner.experiences, learner.notes = facts["experiences"], facts["notes"]
        learner._state, learner._revisions = groups["state"], revisions
        return learner

    @staticmethod
    def read_notes(path: str | os.PathLike[str]) -> dict[str, Any]:
        """The `notes` of a saved learner, which may say what model to build for `load`."""
        return dict(checkpoint.load(path, KIND, VERSION)[1]["notes"])

    def _check_inputs(self, x: Tensor) -> None:
        held = self.buffer.x
        kinds = [(t.shape[1:], t.is_floating_point() or t.dtype) for t in (x, held)]
        if self.experiences and kinds[0] != kinds[1]:
            raise ValueError(
                f"data must hold samples like the earlier ones, {tuple(held.shape[1:])} "
                f"{held.dtype}; got {tuple(x.shape[1:])} {x.dtype}"
            )

    def _learn(
        self,
        x: Tensor,
        y: Tensor,
        embedding: Any,
        random: np.random.Generator,
        tick: Callable[[], object],
    ) -> None:
        held, classifier = self.buffer, self._classifier
        counts = np.bincount(y.numpy(), minlength=classifier.grow(x, int(y.max()) + 1))
        counts[: len(self.counts)] += self.counts
        steps = self.settings.all_epochs * self.settings.steps(len(x), len(x))
        optimiser = self.settings.optimiser or defaults.optimiser_for(classifier, x, steps)
        augment = defaults.augment_for(self.model, x) if self.augment == "auto" else self.augment
        inputs = torch.cat([held.x.to(x.dtype), x]) if len(held) else x
        stored, run = held.columns.get("embedding"), Run.of(threads=torch.get_num_threads())
        # A function may run this very model.
        with borrowed(self.model) if callable(embedding) else nullcontext(), torch.no_grad():
            space = joined_embedding(embedding, stored, inputs, len(held), run)
        lesson = Lesson(
            classifier=classifier,
            settings=self.settings,
            optimiser=optimiser,
            augment=augment,
            capacity=self.memory,
            x=inputs,
            y=torch.cat([held.y, y]).numpy(),
            old=len(held),
            ids=np.concatenate([held.ids.numpy(), self.counts.sum() + np.arange(len(y))]),
            counts=counts,
            embedding=space,
            columns=held.columns,
            state=dict(self._state),
            random=random,
            tick=tick,
        )
        kept = METHODS[self.method].learn(lesson)
        columns = dict(kept.columns)
        if space is not None and not callable(embedding):
            columns["embedding"] = torch.from_numpy(space[kept.rows])
        labels, ids = (torch.from_numpy(column[kept.rows]) for column in (lesson.y, lesson.ids))
        self.buffer = Memory(lesson.plain(kept.rows), labels, ids, columns)
        self.settings = replace(self.settings, optimiser=optimiser)
        self.counts, self._state, self.experiences = counts, lesson.state, self.experiences + 1


@contextmanager
def _undone_on_error(classifier: Classifier) -> Iterator[None]:
    """A head that has grown gets its very parameters back: they may be tied, or in an optimiser."""
    values = {name: tensor.clone() for name, tensor in classifier.model.state_dict().items()}
    attributes = [
        (layer, name, value)
        for layer in classifier.layers
        for name, value in [*layer.named_parameters(recurse=False), *vars(layer).items()]
        if name in ("weight", "bias", "out_features", "out_channels")
    ]
    try:
        yield
    except BaseException:
        for attribute in attributes:
            setattr(*attribute)
        classifier.model.load_state_dict(values)
        raise


def _missing_augment(x: Tensor) -> Tensor:
    """Stands in for a function that a file could not hold. Predicting does not need it."""
    raise ValueError("this learner was saved with its own augment: pass it to load again, or None")
