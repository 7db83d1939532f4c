"""The running cluster, for the commands that only look."""

from __future__ import annotations

from typing import NamedTuple

from slurm_nvl.admin import cluster_state, journal
from slurm_nvl.admin.settings import load_defrag_settings
from slurm_nvl.model.cluster_state import ClusterState
from slurm_nvl.model.snapshot import Snapshot
from slurm_nvl.policy.defrag import settings
from slurm_nvl.policy.defrag import snapshot as survey
from slurm_nvl.slurm.connect import connect


class Cluster(NamedTuple):
    snapshot: Snapshot
    look: ClusterState
    settings: settings.DefragSettings


def observe(ended: bool = False) -> Cluster:
    """`ended` adds the jobs that have lately ended to the look."""
    site = load_defrag_settings()
    seen = cluster_state.read(connect(), ended)
    return Cluster(survey.snapshot(seen, journal.load(site.state_dir), site), seen.cluster, site)
