"""`nvl status` with no job: every rack, one character for each node. Also `nvl metrics`."""

from __future__ import annotations

import json
import shutil
import sys
import time
from collections.abc import Iterator

import click

from slurm_nvl.admin import audit, journal
from slurm_nvl.cli.marks import MARKS, legend, paint
from slurm_nvl.cli.output import json_option, print_json, save, warn
from slurm_nvl.model.words import counted
from slurm_nvl.settings import load_section
from slurm_nvl.slurm.errors import SlurmDownError
from slurm_nvl.status import live
from slurm_nvl.status.metrics import collect, exposition
from slurm_nvl.status.overview import STATES, Overview, overview
from slurm_nvl.submit.nvl_options import SubmitSettings

_WATCH_SECONDS = 5
_FEWEST_ROWS = 16  # a cluster of no more racks is drawn in one column
_GUTTER = "  "
_CLEAR_SCREEN = "\x1b[H\x1b[2J"


def show(as_json: bool, watch: bool = False, slice_size: int | None = None) -> None:
    """Under `watch`, JSON comes as one object a line."""
    while True:
        try:
            view = _overview(live.observe(), slice_size)
        except SlurmDownError as error:
            if not watch:
                raise
            warn(str(error))
        else:
            if as_json:
                print(json.dumps(view.to_dict(), indent=None if watch else 2), flush=True)
            else:
                lines = [time.strftime("%F %T")] * watch + list(
                    draw(view, shutil.get_terminal_size().columns)
                )
                print(_CLEAR_SCREEN * (watch and sys.stdout.isatty()) + "\n".join(lines), flush=True)
        if not watch:
            return
        time.sleep(_WATCH_SECONDS)


def draw(view: Overview, width: int) -> Iterator[str]:
    name_width = max(map(len, view.racks))
    bar_width = max(counts.total() for counts in view.racks.values())
    cells = [
        f"{name:>{name_width}} "
        + paint([state for state in STATES for _ in range(counts[state])])
        + " " * (bar_width - counts.total())
        for name, counts in view.racks.items()
    ]
    columns = max((width + len(_GUTTER)) // (name_width + 1 + bar_width + len(_GUTTER)), 1)
    rows = max(-(-len(cells) // columns), min(len(cells), _FEWEST_ROWS))
    for row in range(rows):
        yield _GUTTER.join(cells[row::rows]).rstrip()
    nodes, slices = view.nodes, view.slices
    yield ""
    yield legend({state: f"{nodes[state]:,} {MARKS[state].meaning}" for state in STATES})
    after = f"{'' if slices.exact else 'at least '}{slices.after_defrag:,}"
    yield f"{counted(slices.now, 'slice')} of {slices.size} could start now, and {after} after a defrag."
    blocked = f", {view.blocked_jobs:,} of them blocked by topology alone" * bool(view.pending_jobs)
    yield f"Jobs: {view.running_jobs:,} running; {view.pending_jobs:,} waiting{blocked}."


@click.command()
@click.option("-o", "--output", metavar="FILE", help="Replace FILE in one step; name it *.prom.")
@json_option
def metrics(output: str | None, as_json: bool) -> None:
    """Print Prometheus metrics, for node_exporter's textfile collector."""
    cluster = live.observe()
    folder = cluster.settings.state_dir
    defrag = audit.read(folder), journal.is_paused(folder), journal.last_written(folder)
    figures = collect(_overview(cluster, None), *defrag, cluster.look.now)
    if output:
        save(output, exposition(figures))
    if as_json:
        print_json({name: [labels | {"value": n} for labels, n in samples] for name, _, samples in figures})
    elif not output:
        print(exposition(figures), end="")


def _overview(cluster: live.Cluster, slice_size: int | None) -> Overview:
    largest = max(len(rack.nodes) for rack in cluster.snapshot.racks)
    return overview(cluster, slice_size or min(load_section("submit", SubmitSettings).slice_size, largest))
