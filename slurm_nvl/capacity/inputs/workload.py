"""Jobs from slurmdbd, from saved sacct output, or from a CSV."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence

from slurm_nvl.capacity.inputs import table, values
from slurm_nvl.capacity.jobs import MAX_JOBS, TraceJob
from slurm_nvl.errors import NvlError
from slurm_nvl.files import read_text
from slurm_nvl.model import hostlist
from slurm_nvl.model.durations import DAY
from slurm_nvl.model.racks import Rack, rack_of_node
from slurm_nvl.model.tag import JobTag, split_comment
from slurm_nvl.slurm.client import SlurmClient

_COLUMNS = {
    "id": ("jobid", "jobidraw", "id"),
    "submit": ("submit", "submittime", "submitted"),
    "nodes": ("nodes", "nnodes", "allocnodes", "nodenum"),
    "runtime": ("runtime", "elapsedraw", "elapsed", "duration"),
    "start": ("start", "starttime"),
    "end": ("end", "endtime"),
    "limit": ("limit", "timelimit", "timelimitraw"),
    "preemptible": ("preemptible",),
    "checkpoint": ("checkpointinterval", "checkpoint"),
    "comment": ("comment",),
    "name": ("name", "jobname"),
}


def from_slurm(slurm: SlurmClient, days: float, racks: Sequence[Rack]) -> list[TraceJob]:
    since = time.time() - days * DAY
    records = slurm.past_jobs(since, hostlist.compress_sorted(rack_of_node(racks)))
    source = f"sacct, for the last {days:g} days,"
    return _from_rows(table.from_records(records, source, _COLUMNS), source, since)


def from_file(path: str) -> list[TraceJob]:
    required = [["submit"], ["nodes"], ["runtime", "end"]]
    return _from_rows(table.from_text(read_text(path, table.MAX_BYTES), path, _COLUMNS, required), path)


def _from_rows(rows: Iterable[table.Row], source: str, earliest: float = 0.0) -> list[TraceJob]:
    """One job for each id: components are added up, and so are the starts of a requeued job."""
    jobs: dict[str, TraceJob] = {}
    sizes: dict[str, dict[str, int]] = {}
    active: dict[str, int] = {}  # for an nvl job: its nodes without the spares
    for row in rows:
        leader, plus, component = row.text("id").partition("+")
        tag = split_comment(row.text("comment"))[1] or JobTag()
        if "." in row.text("id") and row.columns["id"].header.startswith("JobID"):
            continue  # a step
        if tag.follows or not (job := _job(row, tag)):
            continue
        key = leader or f" {row.line}"
        if plus:
            components = sizes.setdefault(key, {})
            first = next(iter(components), component)
            components[component] = job.nodes
            if tag.slices:
                active[key] = job.nodes
            nodes = active.get(key) or sum(components.values())
            job = job._replace(nodes=nodes, runtime=job.runtime if component == first else 0.0)
        if known := jobs.get(key):
            submit = min(known.submit, job.submit)
            job = known._replace(submit=submit, nodes=job.nodes, runtime=known.runtime + job.runtime)
        jobs[key] = job
        if len(jobs) > MAX_JOBS:
            raise NvlError(
                f"{source} holds more than the limit of {MAX_JOBS:,} jobs.\nTake a shorter period."
            )
    if not jobs:
        raise NvlError(f"{source} holds no job that ran.")
    origin = max(earliest, min(job.submit for job in jobs.values()))
    shifted = (job._replace(submit=max(0.0, job.submit - origin)) for job in jobs.values())
    return sorted(shifted, key=lambda job: job.submit)


def _job(row: table.Row, tag: JobTag) -> TraceJob | None:
    """None for one that never ran."""
    if "runtime" in row.columns:
        runtime = row.duration("runtime")
    elif "start" not in row.columns:
        raise row.error("an end needs a start; or give a runtime column.")
    else:
        runtime = row.moment("end") - row.moment("start") if row.has("start") and row.has("end") else 0.0
    if runtime < 0:
        raise row.error("the job ends before it starts.")
    if not runtime or not (nodes := row.parse("nodes", values.count)):
        return None
    return TraceJob(
        row.moment("submit"),
        tag.slices * tag.size or nodes,
        runtime,
        row.duration("limit") if row.has("limit") else 0.0,
        row.parse("preemptible", values.truth) if row.has("preemptible") else tag.preemptible,
        row.duration("checkpoint") if row.has("checkpoint") else tag.checkpoint_interval or None,
        " ".join(filter(None, (row.text("id").partition("+")[0], row.text("name")))),
    )
