"""`pycrust continual`: compare methods on a data set, or teach a saved learner and use it."""

from pathlib import Path
from typing import Any

import click

from pycrust.cli import continual_learner, sweeps
from pycrust.cli.continual_learner import PRESET
from pycrust.cli.inputs import choice
from pycrust.cli.sources import CROP, MASKS, SOURCE, SPECKLED
from pycrust.cli.sweeps import Several, Sweep, sweep_options
from pycrust.data import corruptions
from pycrust.data.scenarios import SCENARIOS


class _RunByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        named = not args or args[0] in self.commands or args[0] in ctx.help_option_names
        return super().parse_args(ctx, args if named else ["run", *args])


@click.group("continual", cls=_RunByDefault, short_help="Learn classes over time, under noise.")
def command() -> None:
    """Class-incremental learning with a small memory, also when many labels are wrong.

    \b
    pycrust continual mstar.npz --noise 0.4 --method robust,crust,random -o results
    pycrust continual learn ships.safetensors monday/
    pycrust continual predict ships.safetensors unlabelled/

    The first is short for `pycrust continual run`.
    """


@command.command("run", short_help="Compare methods, noise rates and memory sizes on a data set.")
@click.argument("source", metavar="DATA", type=SOURCE)
@click.option("-m", "--method", cls=Several, default=["robust"], help="See below, or 'all'.")
@click.option("--scenario", cls=Several, type=choice(*SCENARIOS), default=["blurry"])
@click.option(
    "--noise", cls=Several, type=sweeps.SHARE, default=[0.0], help="The share of labels to flip."
)
@click.option("--corruption", cls=Several, default=["none"], help=f"Or {corruptions.NAMES}.")
@click.option("--corrupted", type=sweeps.SHARE, help="The share of images hit.  [default: 0.4]")
@MASKS
@SPECKLED
@CROP
@click.option("--memory", cls=Several, type=click.IntRange(1), default=[200], help="In samples.")
@click.option("--labels", metavar="NAME", help="An array of DATA with its own noisy labels.")
@click.option("--preset", type=PRESET, default="small", show_default=True)
@click.option(
    "--size", type=click.IntRange(16, 1024), help="The images' side, if not the preset's."
)
@click.option("--epochs", type=click.IntRange(2), help="For each experience, if not the preset's.")
@click.option("--limit", type=click.IntRange(2), help="Use only this many training samples.")
@sweep_options
def run(
    *,
    source: Path,
    labels: str | None,
    preset: str,
    size: int | None,
    epochs: int | None,
    limit: int | None,
    method: tuple[str, ...],
    scenario: tuple[str, ...],
    noise: tuple[float, ...],
    memory: tuple[int, ...],
    corruption: tuple[str, ...],
    corrupted: float | None,
    **shared: Any,
) -> None:
    """Run every combination of the options on DATA, and print a table over the seeds.

    DATA is an .npz file with x_train, y_train, x_test and y_test, or a folder with train/ and test/
    and a sub-folder for each class. Options take lists, as in --noise 0,0.2,0.4. Give --output to
    keep the results and plots, and to resume after an interruption.

    \b
    Methods: robust, crust, crust-medoids, random, naive, joint, joint-crust, der, der++,
    reservoir-dividemix, greedy-dividemix, rainbow-dividemix, puridiver, ewc, si, gem, a-gem
    """
    files = {name: shared.pop(name) for name in ("masks", "speckled", "crop")}
    sweep = Sweep(**shared)
    from pycrust.continual import METHODS
    from pycrust.experiments.continual import SCORES, ContinualTrial
    from pycrust.experiments.continual_presets import PRESETS
    from pycrust.experiments.datasets import read_data
    from pycrust.experiments.plots import plot_curves
    from pycrust.selection.checks import one_of

    names = METHODS if "all" in method else [one_of(m, "--method", list(METHODS)) for m in method]
    side = size or PRESETS[preset].side
    data = read_data(source, side, labels=labels, reading=sweep.reading, **files)
    data = data.at_most(limit) if limit else data
    fixed = {"data": data.fingerprint(), "preset": preset, "size": size, "epochs": epochs}
    axes: dict[str, Any] = {"scenario": scenario, "noise": noise, "memory": memory}
    if (share := corruptions.planned(corruption, corrupted, data.x_train, data.extras)) is not None:
        axes |= {"corrupted": [share], "corruption": corruption}
    shown = ["method", *axes]
    runs = sweep.run(ContinualTrial(data, sweep.device), fixed, axes | {"method": names})
    sweep.present(runs, shown, SCORES)
    if sweep.output:
        for name, curve, title in (
            ("accuracy", "accuracies", "Accuracy on the classes so far"),
            ("purity", "purities", "Purity of the buffer"),
        ):
            path = sweep.output / f"{name}.png"
            plot_curves(
                path, runs, curve, lines="method", panels=shown[1:], x="Experience", y=title
            )


command.add_command(continual_learner.learn)
command.add_command(continual_learner.predict)
