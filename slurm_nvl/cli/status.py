"""nvl status: the rack map, or one run's slices and history."""

from __future__ import annotations

import time

import click

from slurm_nvl.cli.output import json_option, print_json
from slurm_nvl.model import hostlist
from slurm_nvl.model.runspec import RunSettings
from slurm_nvl.run import lookup
from slurm_nvl.run.lookup import Run
from slurm_nvl.settings import load_section


@click.command()
@click.argument("job", type=click.IntRange(min=1), required=False)
@click.option("--watch", is_flag=True, help="Draw the racks again every few seconds.")
@click.option("--slice-size", type=click.IntRange(min=1), metavar="N", help="Count slices of N nodes.")
@json_option
def status(job: int | None, watch: bool, slice_size: int | None, as_json: bool) -> None:
    """Draw the racks, or show a job's slices, spares and history."""
    if job is None:
        from slurm_nvl.cli import rack_map

        rack_map.show(as_json, watch, slice_size)
        return
    if watch or slice_size:
        raise click.UsageError("--watch and --slice-size are for the rack map; leave out JOB.")
    run = lookup.find(job, load_section("run", RunSettings))
    if as_json:
        print_json(run.to_dict())
    else:
        print("\n".join(describe(run)))


def describe(run: Run) -> list[str]:
    facts = run.to_dict()
    in_slurm = f" ({run.slurm_state})" if run.slurm_state and run.phase == "ended" else ""
    recoveries = f"{facts['recoveries']} recover{'y' if facts['recoveries'] == 1 else 'ies'}"
    lines = [f"job {run.job}: {run.phase}{in_slurm}, {recoveries}"]
    if run.phase == "pending":
        lines.append(f"`nvl why {run.job}` says what it waits for.")
    rows = [
        (
            str(index),
            part["rack"] if part["active"] else "moving",
            f"{part['job'] or '-'}{' (follower)' * part['follower']}",
            hostlist.compress(part["active"]) or "-",
            hostlist.compress(part["spares"]) or "-",
            ", ".join(f"{node} ({cause})" for node, cause in part["failed"].items()) or "-",
        )
        for index, part in enumerate(facts["slices"])
    ]
    if rows:
        rows.insert(0, ("SLICE", "RACK", "JOB", "ACTIVE", "SPARES", "FAILED"))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines += ["", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)]
    history = [f"{time.strftime('%F %T', time.localtime(e.time))}  {e.message}" for e in run.events]
    # The owner wrote these files, and an admin may be reading.
    printable = ["".join(c if c.isprintable() else "?" for c in line) for line in [*lines, "", *history]]
    return printable if history else printable[:-1]
