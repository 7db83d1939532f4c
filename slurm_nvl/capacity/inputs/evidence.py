"""A site's numbers: those that were stated, else those that were measured, else the defaults."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass

from slurm_nvl.capacity import estimate
from slurm_nvl.capacity.estimate import Measured
from slurm_nvl.capacity.faults import FaultHistory
from slurm_nvl.capacity.inputs import logs, outages
from slurm_nvl.capacity.site import DEFAULT_RACKS, SiteModel, reliability
from slurm_nvl.errors import UsageError
from slurm_nvl.model.durations import DAY
from slurm_nvl.model.racks import NVL72_NODES, Rack
from slurm_nvl.slurm.client import SlurmClient

SLURM, LOGS = "slurm", "logs"  # the sources that are no file
_MOST_UNAVAILABLE = 0.999


@dataclass(frozen=True)
class SiteOptions:
    """The options that describe a site. None is "not stated"."""

    racks: int | None = None
    rack_size: int | None = None
    unavailability: float | None = None
    failure_interval: float | None = None
    repair_time: float | None = None
    clustering: float | None = None
    faults: str | None = None
    fleet: int | None = None
    topology: str | None = None
    ignore: Sequence[str] = ()
    logs: Sequence[str] = ()
    days: float | None = None

    @property
    def states_rates(self) -> bool:
        stated = (self.unavailability, self.failure_interval, self.repair_time, self.clustering)
        return any(value is not None for value in stated)


@dataclass(frozen=True)
class Evidence:
    site: SiteModel
    measured: Measured | None = None
    history: FaultHistory | None = None


def gather(slurm: SlurmClient, request: SiteOptions) -> Evidence:
    racks = known_racks(slurm, request)
    if request.faults == LOGS or (request.logs and not request.faults):
        now = time.time()
        found = logs.read(slurm, request.logs, now - request.days * DAY if request.days else 0.0, now)
        measured = estimate.from_stays(found.stays)
        return Evidence(site_of(request, racks, measured), measured)
    if not request.faults:
        if request.fleet or request.ignore:
            raise UsageError("--fleet and --ignore describe a fault history.\nName one with --faults.")
        return Evidence(site_of(request, racks))
    history = read_history(slurm, request, racks)
    measured = estimate.from_history(history)
    return Evidence(site_of(request, racks, measured), measured, history)


def known_racks(slurm: SlurmClient, request: SiteOptions) -> list[Rack]:
    if request.topology and request.topology != SLURM:
        return outages.read_racks(request.topology)
    return outages.live_racks(slurm) if SLURM in (request.topology, request.faults) else []


def read_history(slurm: SlurmClient, request: SiteOptions, racks: Sequence[Rack]) -> FaultHistory:
    scope = outages.OutageScope(request.days, request.fleet, racks, request.ignore)
    if request.faults and request.faults != SLURM:
        return outages.from_file(request.faults, scope)
    return outages.from_slurm(slurm, scope)


def site_of(request: SiteOptions, racks: Sequence[Rack], measured: Measured | None = None) -> SiteModel:
    """A stated figure is a what-if: the measured failure rate holds for as long as it can."""
    share, interval, repair = request.unavailability, request.failure_interval, request.repair_time
    clustering = request.clustering
    if measured:
        if share is None and repair is None:
            if interval is not None and measured.repair_time:
                repair = measured.repair_time.value
            elif measured.unavailability:
                share = min(measured.unavailability.value, _MOST_UNAVAILABLE)
        if interval is None and None in (share, repair) and measured.failure_interval:
            interval = measured.failure_interval.value
        if clustering is None and measured.clustering:
            clustering = measured.clustering.value
    sizes = [len(rack.nodes) for rack in racks]
    commonest = max(set(sizes), key=lambda size: (sizes.count(size), size), default=NVL72_NODES)
    return SiteModel(
        request.racks or len(racks) or DEFAULT_RACKS,
        request.rack_size or commonest,
        *reliability(share, interval, repair),
        clustering or 0.0,
    )
