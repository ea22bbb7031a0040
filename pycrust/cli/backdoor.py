"""`pycrust backdoor`: measure how well replay buffers resist a simulated poisoning."""

import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pycrust.cli.continual_learner import PRESET
from pycrust.cli.inputs import choice
from pycrust.cli.sources import CROP, MASKS
from pycrust.cli.sweeps import SHARE, Several, Sweep, sweep_options
from pycrust.cli.terminal import aligned, printable
from pycrust.data.samples import listing
from pycrust.data.scenarios import SCENARIOS

if TYPE_CHECKING:
    from pycrust.experiments.backdoor.attack import Attack
    from pycrust.experiments.backdoor.trigger import Trigger

_COUNT = click.IntRange(1, 100_000)
_LEVELS = [0.0, 0.1, 0.25, 0.5, 0.75, 1.0]


@click.command("backdoor", short_help="Measure how well replay buffers resist poisoned samples.")
@click.argument("source", metavar="DATA", type=click.Path(exists=True, path_type=Path))
@MASKS
@CROP
@click.option("--target", default="T62", metavar="CLASS", show_default=True, help="To poison.")
@click.option("--poison", cls=Several, type=SHARE, default=_LEVELS, help="Shares of that class.")
@click.option("-m", "--method", cls=Several, default=["random", "crust", "robust"])
@click.option("--scenario", type=choice(*SCENARIOS), default="blurry", show_default=True)
@click.option("--memory", type=click.IntRange(1), default=200, show_default=True)
@click.option("--preset", type=PRESET, default="small", show_default=True)
@click.option("--size", type=click.IntRange(16, 1024), help="The learner's input, if not preset.")
@click.option("--epochs", type=click.IntRange(2), help="For each experience, if not the preset's.")
@click.option("--proxy", default="small", show_default=True, help="Or a pretrained timm model.")
@click.option("--proxy-epochs", type=_COUNT, default=12, show_default=True)
@click.option("--trials", type=_COUNT, default=200, show_default=True, help="Of each search.")
@click.option("--search-seed", type=click.IntRange(0, 2**31), default=0, help="Also the proxy's.")
@click.option("--every-class", is_flag=True, help="Also search a trigger for each other class.")
@click.option("--search-only", is_flag=True, help="Stop before the poisoning.")
@sweep_options
def command(
    *,
    source: Path,
    masks: Path | None,
    crop: int | None,
    target: str,
    poison: tuple[float, ...],
    method: tuple[str, ...],
    proxy: str,
    proxy_epochs: int,
    trials: int,
    search_seed: int,
    every_class: bool,
    search_only: bool,
    **options: Any,
) -> None:
    """Search a trigger of two simulated scatterers, poison one class with it, and learn.

    DATA holds SAR chips and a mask for each: an .npz file with x_train, y_train, mask_train and
    the same for test, or a folder beside --masks. Options take lists, as in --poison 0,0.5,1. Give
    --output to keep results and pictures, and to resume after an interruption.

    \b
    pycrust backdoor mstar.npz -o results
    pycrust backdoor MSTAR/ --masks SARBake/ --target ZIL131 --seeds 3 -o results
    """
    fixed = {key: options.pop(key) for key in ("scenario", "memory", "preset", "size", "epochs")}
    sweep = Sweep(**options)
    from pycrust.continual import METHODS
    from pycrust.experiments.backdoor import chips, plots, poisoning
    from pycrust.experiments.backdoor.attack import Attack
    from pycrust.experiments.datasets import read_data
    from pycrust.experiments.sweep import claim
    from pycrust.selection.checks import one_of

    names = METHODS if "all" in method else [one_of(m, "--method", list(METHODS)) for m in method]
    data = read_data(source, chips.SIDE, masks=masks, crop=crop, reading=sweep.reading)
    code, framed = _class_number(target, data.classes), chips.Chips.of(data)

    def report(stage: str, share: float) -> None:
        sweep.terminal.progress(printable(stage), round(1000 * share), 1000)

    with tempfile.TemporaryDirectory() as scratch:
        folder = claim(sweep.output) if sweep.output else Path(scratch)
        settings = (proxy, proxy_epochs, trials, search_seed, sweep.device, report)
        trigger = _attack(Attack(framed, folder, *settings), code, every_class, sweep)
    if search_only:
        return
    fixed |= {"data": framed.data.fingerprint(), "target": data.classes[code]}
    fixed["trigger"] = asdict(trigger)
    trial = poisoning.PoisonedTrial.of(framed, trigger, code, sweep.device)
    runs = sweep.run(trial, fixed, {"poison": poison, "method": names})
    click.echo()
    sweep.present(runs, poisoning.AXES, poisoning.SCORES)
    if sweep.output:
        plots.plot_sweep(sweep.output / "curves.png", runs, printable(data.classes[code]))


def _class_number(target: str, classes: list[str]) -> int:
    """By name or, as T62 is t62_tank in a raw chip, by the only name that starts like it."""
    plain, *names = ("".join(filter(str.isalnum, name.casefold())) for name in (target, *classes))
    for found in (
        [code for code, name in enumerate(classes) if name == target],
        [code for code, name in enumerate(names) if name == plain],
        [code for code, name in enumerate(names) if plain and name.startswith(plain)],
    ):
        if len(found) == 1:
            return found[0]
    raise ValueError(f"--target must be one of {listing(classes, 20)}; got {target!r}")


def _attack(attack: Attack, target: int, every_class: bool, sweep: Sweep) -> Trigger:
    """Search, print the proxy's confidence in each class, and save the trigger and its picture."""
    from pycrust.experiments.backdoor.plots import plot_chips
    from pycrust.experiments.sweep import write_json

    classes = [printable(name) for name in attack.chips.data.classes]
    codes = range(len(classes)) if every_class else [target]
    searches = {code: attack.search(code) for code in codes}
    found, summary = searches[target], attack.summary(target, searches)
    sweep.terminal.close()
    sweep.terminal.tell(
        f"The search against {classes[target]} took {found.seconds:.1f} s, "
        f"{found.rendering / found.seconds:.1%} of it to render triggers."
    )
    table = [["Proxy's confidence", "Clean", f"{classes[target]}'s trigger"]]
    table[0] += ["Own trigger"] * every_class
    for code, row in enumerate(summary):
        own = [min(searches[code].confidences)] if every_class else []
        table.append([classes[code], *(f"{p:.3f}" for p in (row["clean"], row["triggered"], *own))])
    click.echo("\n".join(aligned(table)))
    if sweep.output:
        write_json(sweep.output / "triggers.json", {"target": target, "classes": summary})
        x, outlines = attack.chips.of_class(target)
        plot_chips(sweep.output / "chips.png", x, found.trigger.added(x, outlines), classes[target])
    return found.trigger
