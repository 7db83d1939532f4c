"""Which slice size suits a site, and what spares do for one job: the model, asked in a site's terms."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from typing import Any

from slurm_nvl.capacity import model
from slurm_nvl.capacity.estimate import observed_odds
from slurm_nvl.capacity.inputs.evidence import Evidence
from slurm_nvl.capacity.site import SiteModel
from slurm_nvl.model.durations import DAY, HOUR
from slurm_nvl.model.slices import plan_slices

EXAMPLE_CLUSTERING = 0.1  # shown beside independence when a site's own is unknown
_EXAMPLE_SLICES = 8
_MOST_SPARES_SHOWN = 4


@dataclass(frozen=True)
class AdviceRequest:
    all_sizes: bool = False
    slices: int | None = None  # of the job
    slice_size: int | None = None
    seconds: float = 7 * DAY


@dataclass(frozen=True)
class SizeRow:
    size: int
    usable_nodes: float
    share: float  # of all nodes
    gain_over_whole_racks: float | None
    independent_nodes: float
    clustered_nodes: float
    observed_nodes: float | None  # with the outages as they happened
    observed_gain: float | None
    low: float | None  # at the two ends of the measured unavailability's interval
    high: float | None


@dataclass(frozen=True)
class SpareRow:
    spares: int
    mean_given: float
    chance_to_run_out: float
    chance_to_start_if_required: float


@dataclass(frozen=True)
class JobOdds:
    slices: int
    slice_size: int
    hours: float
    chance_to_start: float
    expected_failures: float
    spares: list[SpareRow]


@dataclass(frozen=True)
class Advice:
    evidence: Evidence
    recommended: int  # always a size that parallel layouts can use
    sizes: list[SizeRow]  # best first
    winners: list[tuple[float, int]]
    clustering_shown: float
    job: JobOdds

    def to_dict(self) -> dict[str, Any]:
        site, measured = self.evidence.site, self.evidence.measured
        return {
            "recommended": self.recommended,
            "slices": [asdict(row) for row in self.sizes],
            "winners": [{"from_unavailability": share, "size": size} for share, size in self.winners],
            "racks": site.racks,
            "rack_size": site.rack_size,
            "unavailability": site.unavailability,
            "repair_hours": site.repair_time / HOUR,
            "clustering": site.clustering,
            "clustering_shown": self.clustering_shown,
            "days_between_failures": {
                "node": site.failure_interval / DAY,
                "rack": site.failure_interval / site.rack_size / DAY,
                "cluster": site.failure_interval / site.nodes / DAY,
            },
            "job": asdict(self.job),
            "measured": measured and measured.to_dict(),
        }


def advise(evidence: Evidence, question: AdviceRequest) -> Advice:
    site = evidence.site
    layouts = model.layout_sizes(site.rack_size)
    sizes = list(range(1, site.rack_size + 1)) if question.all_sizes else layouts
    recommended = model.rank(site.odds(), layouts)[0]
    known = site.clustering or (evidence.measured and evidence.measured.clustering)
    clustering = site.clustering if known else EXAMPLE_CLUSTERING
    return Advice(
        evidence,
        recommended,
        _size_rows(evidence, model.rank(site.odds(), sizes), clustering),
        model.winners(site.rack_size, sizes, site.clustering),
        clustering,
        _job_odds(site, question, question.slice_size or recommended),
    )


def _size_rows(evidence: Evidence, sizes: list[int], clustering: float) -> list[SizeRow]:
    site, history, measured = evidence.site, evidence.history, evidence.measured
    odds = site.odds()
    independent, clustered = (replace(site, clustering=value).odds() for value in (0.0, clustering))
    observed = observed_odds(history, site.rack_size) if history else None
    worst = best = None
    if measured and measured.unavailability and measured.unavailability.value == site.unavailability:
        best, worst = (replace(site, unavailability=end).odds() for end in measured.unavailability[1:])

    def usable(odds: model.Odds, size: int) -> float:
        return site.racks * model.usable_per_rack(odds, size)

    def gain(odds: model.Odds, size: int) -> float | None:
        whole = usable(odds, site.rack_size)
        return usable(odds, size) / whole - 1 if whole >= 1 else None

    return [
        SizeRow(
            size,
            usable(odds, size),
            usable(odds, size) / site.nodes,
            gain(odds, size),
            usable(independent, size),
            usable(clustered, size),
            usable(observed, size) if observed else None,
            gain(observed, size) if observed else None,
            usable(worst, size) if worst else None,
            usable(best, size) if best else None,
        )
        for size in sizes
    ]


def _job_odds(site: SiteModel, question: AdviceRequest, size: int) -> JobOdds:
    odds = site.odds()
    most = plan_slices(size, site.rack_size, size, _MOST_SPARES_SHOWN).spares
    slices = question.slices or min(_EXAMPLE_SLICES, site.racks)
    per_node = question.seconds / site.failure_interval
    rows = []
    for spares in range(most + 1):
        given = model.spares_given(odds, size, spares)
        mean = sum(count * p for count, p in enumerate(given))
        runs_out = model.chance_to_run_out(given, slices, size, per_node, site.clustering)
        starts = model.chance_to_start(odds, site.racks, slices, size + spares)
        rows.append(SpareRow(spares, mean, runs_out, starts))
    start = rows[0].chance_to_start_if_required
    return JobOdds(slices, size, question.seconds / HOUR, start, per_node * slices * size, rows)
