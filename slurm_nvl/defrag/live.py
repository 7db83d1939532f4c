"""The running cluster, for the commands that only look."""

from __future__ import annotations

from typing import NamedTuple

from slurm_nvl.defrag import journal, reading, settings, survey
from slurm_nvl.model.snapshot import Snapshot
from slurm_nvl.slurm.backend import connect


class Cluster(NamedTuple):
    snapshot: Snapshot
    look: reading.Look
    settings: settings.DefragSettings


def observe(ended: bool = False) -> Cluster:
    """`ended` adds the jobs that have lately ended to the look."""
    site = settings.load()
    seen = reading.read(connect(), ended)
    return Cluster(survey.snapshot(seen, journal.load(site.state_dir), site), seen.look, site)
