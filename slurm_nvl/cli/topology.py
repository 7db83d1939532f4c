"""`nvl topology`: from a site's inventory to the racks that Slurm schedules by."""

from __future__ import annotations

import click

from slurm_nvl.files import write_atomically
from slurm_nvl.topology.plain import topology_conf


@click.group()
def topology() -> None:
    """Turn an inventory into Slurm's block topology."""


@topology.command()
@click.argument("inventories", nargs=-1, required=True)
@click.option("--format", "form", type=click.Choice(["conf"]), default="conf")
@click.option("--slurm-version")
@click.option("-o", "--output")
def generate(inventories: tuple[str, ...], form: str, slurm_version: str | None, output: str | None) -> None:
    """Print topology.conf."""
    text = topology_conf(list(inventories))
    if output:
        write_atomically(output, text)
    else:
        print(text, end="")
