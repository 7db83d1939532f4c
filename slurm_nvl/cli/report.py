"""`nvl report`: the cluster's own history as one page."""

from __future__ import annotations

import sys
from typing import Any

import click

from slurm_nvl.capacity.history import collect
from slurm_nvl.capacity.page import of_history
from slurm_nvl.cli.capacity import DAYS, show, site_options, take_request
from slurm_nvl.cli.output import json_option, print_json, save
from slurm_nvl.slurm.command_client import CommandClient

_DEFAULT_PAGE = "nvl-report.html"


@click.command()
@site_options
@click.option("--days", type=DAYS, help="How far back to look; 90.")
@click.option("--defrag-dir", metavar="PATH", help="Where the audit log is, if not in defrag.state_dir.")
@click.option("-o", "--output", "--html", metavar="FILE", help=f"{_DEFAULT_PAGE}; with --json, no page.")
@json_option
def report(
    days: float | None, defrag_dir: str | None, output: str | None, as_json: bool, **options: Any
) -> None:
    """Write a page on failures, recoveries and what spares and defrag cost."""
    history = collect(CommandClient(), take_request(options, days), defrag_dir)
    if page := output or (None if as_json else _DEFAULT_PAGE):
        save(page, of_history.page(history))
    if as_json:
        print_json(history.to_dict())
    else:
        show([of_history.summary(history)])
    if page:
        print(f"Wrote {page}.", file=sys.stderr)
