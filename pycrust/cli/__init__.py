"""The `pycrust` command. Each sub-command is the `command` of the module with its name."""

import importlib
import os
import re
import sys
import warnings
from typing import Any, NoReturn

import click

from pycrust import __version__
from pycrust.cli.terminal import one_line

COMMANDS = ("select", "audit", "curve", "continual", "active", "backdoor", "bench", "demo", "info")


class _Commands(click.Group):
    """Imports a command only when it is asked for, and turns every failure into one line."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"pycrust.cli.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
        except click.exceptions.Exit, click.Abort:
            raise
        except KeyboardInterrupt:
            ctx.exit(130)
        except BrokenPipeError:
            # Python flushes once more on its way out, and would complain there.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(141)
        except click.ClickException as error:
            _fail(ctx, error.format_message(), error.exit_code)
        except Exception as error:
            if os.environ.get("PYCRUST_TRACEBACK"):
                raise
            _fail(ctx, _explain(error), 1)
        return result


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, (ValueError, TypeError, OSError, ImportError)):
        return _in_options(str(error))
    if isinstance(error, MemoryError):
        return f"out of memory; try a lower --memory-limit. {error}"
    return f"{type(error).__name__}: {error} (PYCRUST_TRACEBACK=1 shows where)"


def _in_options(message: str) -> str:
    """The library's message, with its arguments spelled as the command's options."""
    message = re.sub(r'\b(method|solver|metric)="(\w+)"', r"--\1 \2", message)
    message = message.replace("by_class=False", "--no-by-class").replace("refine=True", "--refine")
    return re.sub(
        r"(?<!\S)(memory_limit|sample_weight)(?= )",
        lambda m: "--" + m[1].replace("_", "-"),
        message,
    )


def _fail(ctx: click.Context, message: str, status: int) -> NoReturn:
    click.echo(f"Error: {one_line(message)}", err=True)
    ctx.exit(status)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="pycrust %(version)s")
def main() -> None:
    """Pick the samples worth keeping, fast, also when many labels are wrong."""
    # Pillow warns of faulty tags in a file that it decodes well, and does not say in which.
    warnings.filterwarnings("ignore", module=r"PIL\.")
