"""`pycrust info`: what this installation can use."""

import json

import click

import pycrust


@click.command("info")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(as_json: bool) -> None:
    """Show the instruction set, threads, CUDA and FAISS."""
    facts = pycrust.info()
    if as_json:
        click.echo(json.dumps(facts))
        return
    lines = {
        "pycrust": facts["version"],
        "Instruction set": f"{facts['isa']} (available: {', '.join(facts['isas'])})",
        "Threads": facts["threads"],
        "CUDA": "built in" if facts["cuda"] else "not built (install with nvcc on the PATH)",
        "FAISS": facts["faiss"] or "not installed",
    }
    for name, value in lines.items():
        click.echo(f"{name:<17}{value}")
