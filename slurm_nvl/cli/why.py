"""`nvl why`: what a job waits for."""

from __future__ import annotations

import re

import click

from slurm_nvl.cli.output import json_option, print_json
from slurm_nvl.clock import SYSTEM_CLOCK
from slurm_nvl.model.words import printable

_JOB = re.compile(r"[1-9][0-9]{0,9}(?:[_+][0-9]{1,10})?")


def job_name(context: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    if text is not None and not _JOB.fullmatch(text):
        raise click.BadParameter(f"{text!r:.40} is not a job id such as 4711 or 4711_3.")
    return text


@click.command()
@click.argument("job", callback=job_name)
@json_option
def why(job: str, as_json: bool) -> None:
    """Say what a job waits for."""
    from slurm_nvl.slurm.connect import connect
    from slurm_nvl.status import live
    from slurm_nvl.status.why import explain

    answer = explain(live.observe(connect(), SYSTEM_CLOCK, ended=True), job, SYSTEM_CLOCK)
    if as_json:
        print_json(answer.to_dict())
    else:
        print(printable(answer.reason))
