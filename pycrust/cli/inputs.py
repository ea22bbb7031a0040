"""The options that `select` and `audit` share, and the loading that they drive."""

import codecs
import math
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any

import click

from pycrust.cli.sources import SOURCE
from pycrust.cli.terminal import Terminal
from pycrust.data.kinds import IMAGES, is_table, split_source
from pycrust.data.loading import FIND, load
from pycrust.data.samples import DEFAULT_MODEL, Reading, Samples
from pycrust.selection.run import Run

OUTPUT = click.Path(dir_okay=False, path_type=Path, readable=False)


def choice(*names: str) -> click.Choice[str]:
    return click.Choice(names, case_sensitive=False)


class Share(click.FloatRange):
    """A range that also refuses NaN, which passes every comparison."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(share := super().convert(value, param, ctx)):
            self.fail("nan is not a number", param, ctx)
        return share


def _separator(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(text or "", text)
    if text is not None and (len(text) != 1 or text in '"\r\n'):
        raise click.BadParameter(f"expected one character, 'tab' or 'space', got {text!r}")
    return text


def _encoding(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    try:
        "a".encode(name or "utf-8")  # unlike a look-up, this refuses codecs such as hex
        return None if name is None or codecs.lookup(name).name == "utf-8" else name
    except LookupError:
        raise click.BadParameter(f"{name!r} is not an encoding; try cp1252 or utf-16") from None


_SHARED = [
    click.argument("source", metavar="INPUT", type=SOURCE),
    click.option(
        "-l",
        "--labels",
        metavar="SOURCE",
        help="A column or array of INPUT, a second FILE, or FILE:NAME.",
    ),
    click.option("--key", metavar="NAME", help="The array that holds the samples."),
    click.option("--embedding", metavar="SOURCE", help="The space in which neighbours vote."),
    click.option("--seed", type=click.IntRange(0), default=0, show_default=True),
    click.option("--threads", type=click.IntRange(1), help="[default: every core allowed]"),
    click.option("--memory-limit", metavar="SIZE", help="Such as 512MB.  [default: 2GiB]"),
    click.option("-q", "--quiet", is_flag=True, help="Show no progress bar and no summary."),
    click.option("--columns", metavar="LIST", help="Tables: the features, such as 'a,px*,5-9'."),
    click.option("--ignore", metavar="LIST", help="Tables: columns to leave out."),
    click.option("--fill-missing", is_flag=True, help="Tables: fill gaps with column means."),
    click.option("--header/--no-header", default=None, help="Tables: whether row 1 holds names."),
    click.option("--separator", metavar="CHAR", callback=_separator, help="Tables: between cells."),
    click.option("--decimal", type=choice("point", "comma"), help="Tables: the decimal mark."),
    click.option("--encoding", metavar="NAME", callback=_encoding, help="Tables: if not UTF-8."),
    click.option(
        "--label-spelling",
        type=choice("merge", "keep"),
        help="Tables: whether 'Cat' and 'cat' are one class.",
    ),
    click.option(
        "--labels-are-classes",
        is_flag=True,
        help="Take each value as a class: also -1, measurements and lists of tags.",
    ),
    click.option(
        "--model",
        metavar="NAME",
        help=f"Folders: a timm model, or a folder that holds one.  [default: {DEFAULT_MODEL}]",
    ),
    click.option("--image-size", type=click.IntRange(8, 2048), help="Folders: the model's input."),
]


def input_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add the options that `Input` takes."""
    for option in reversed(_SHARED):
        command = option(command)
    return command


@dataclass
class Input:
    """The user's input, and how to read it and work on it."""

    source: Path
    labels: str | None
    key: str | None
    embedding: str | None
    seed: int
    threads: int | None
    memory_limit: str | None
    quiet: bool
    columns: str | None
    ignore: str | None
    fill_missing: bool
    header: bool | None
    separator: str | None
    decimal: str | None
    encoding: str | None
    label_spelling: str | None
    labels_are_classes: bool
    model: str | None
    image_size: int | None

    def __post_init__(self) -> None:
        self._refuse_idle_options()
        self._run = Run.of(threads=self.threads, memory_limit=self.memory_limit, seed=self.seed)
        self.terminal = Terminal(self.quiet)
        click.get_current_context().call_on_close(self.terminal.close)
        self.reading = Reading(
            memory_limit=self._run.memory_limit,
            threads=self._run.threads,
            separator=self.separator,
            decimal={"point": ".", "comma": ","}.get(self.decimal or ""),
            header=self.header,
            encoding=self.encoding or Reading.encoding,
            columns=self.columns,
            ignore=self.ignore,
            fill_missing=self.fill_missing,
            label_spelling=self.label_spelling,
            labels_are_classes=self.labels_are_classes,
            note=self.terminal.note,
            progress=partial(self.terminal.progress, "Reading"),
        )

    def load(
        self, *, weights: str | None = None, need_labels: bool = False, folder_classes: bool = True
    ) -> Samples:
        sources = {
            "labels": self.labels or (FIND if need_labels else None),
            "weights": weights,
            "embedding": self.embedding,
        }
        embedder = None
        if self.source.is_dir():
            from pycrust.data.embedding import Embedder

            embedder = Embedder(self.model, self.image_size)
        samples = load(
            self.source,
            {role: source for role, source in sources.items() if source},
            key=self.key,
            folder_classes=folder_classes,
            reading=self.reading,
            embedder=embedder,
        )
        self.terminal.close()
        self._explain_indices(samples)
        return samples

    def engine_options(self, samples: Samples, stage: str) -> dict[str, Any]:
        """The arguments that `select` and `audit_labels` have in common."""
        return {
            "embedding": samples.extras.get("embedding"),
            "seed": self.seed,
            "threads": self.threads,
            "memory_limit": self._run.memory_limit,
            "progress": partial(self.terminal.progress, stage),
        }

    def check_outputs(self, outputs: Iterable[Path | None], *others: str | None) -> None:
        """Refuse, before any work, an output that cannot be written or would replace an input."""
        sources = [source for source in (self.labels, self.embedding, *others) if source]
        inputs = [self.source, *(split_source(source)[0] for source in sources)]
        seen = set()
        for output in filter(None, outputs):
            target = output.resolve()
            is_image = target.suffix.lower() in IMAGES
            if target.is_file() and any(
                path.is_file() and target.samefile(path) for path in inputs
            ):
                raise ValueError(f"{output} is an input, and is never overwritten: name another")
            if is_image or target.suffix.lower() == ".safetensors":
                raise ValueError(f"cannot write {output}: results are not {target.suffix} files")
            if target in seen:
                raise ValueError(f"{output} is named as two outputs: give each its own file")
            seen.add(target)
            if not target.parent.is_dir():
                raise ValueError(f"cannot write {output}: there is no folder {output.parent}")
            if not os.access(output if output.exists() else target.parent, os.W_OK):
                raise ValueError(f"cannot write {output}: it or its folder is read-only")

    def _explain_indices(self, samples: Samples) -> None:
        if samples.lines is None:
            return
        start = f"Index 0 is line {samples.lines[0]} of {self.source}"
        if samples.skipped_lines:
            self.terminal.note(
                f"{start}, and indices pass over {samples.skipped_lines:,} later lines that start "
                f"no sample: -o FILE also gives each {'id' if samples.names else 'line'}."
            )
        else:
            self.terminal.tell(f"{start}.")

    def _refuse_idle_options(self) -> None:
        idle = set()
        if not self.source.is_dir():
            idle |= {"model", "image_size"}
        if not is_table(self.source):
            idle |= {"columns", "ignore", "header", "separator"}
        for name in (field.name for field in fields(self)):
            if name in idle and getattr(self, name) is not None:
                option = f"--{name.replace('_', '-')}"
                raise click.UsageError(f"{option} does not apply to {self.source}")
