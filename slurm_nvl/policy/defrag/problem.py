"""One blocked job's choice, in numbers: what each rack could give, and at whose expense."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from slurm_nvl.model.snapshot import PendingJob, RunningJob
from slurm_nvl.policy.defrag.occupancy import Occupancy

# In GPU-seconds. Added to each victim, so that one with nothing to lose is still not moved for nothing.
_NUISANCE = 0.01


class Piece(NamedTuple):
    """Nodes that a victim needs in one rack."""

    size: int
    excluded: frozenset[str]


@dataclass(frozen=True)
class Candidate:
    """A job that may be moved."""

    weight: float
    racks: frozenset[int]
    pieces: Counter[Piece]


@dataclass
class RackSupply:
    """A rack. "Usable" counts only the nodes that the blocked job may have."""

    free: int = 0
    usable_free: int = 0
    # Nodes by the candidates on them: nearly always one, but small jobs can share a node.
    held: dict[tuple[int, ...], int] = field(default_factory=dict)
    usable_held: dict[tuple[int, ...], int] = field(default_factory=dict)
    nodes: list[str] = field(default_factory=list)  # the free and the held

    @property
    def capacity(self) -> int:
        return self.usable_free + sum(self.usable_held.values())


class RackUse(NamedTuple):
    """Some of the job's slices in one rack, and the nodes that they take there."""

    rack: int
    slices: tuple[int, ...]
    nodes: int


@dataclass(frozen=True)
class Choice:
    weight: float
    options: list[RackUse]
    victims: list[int]
    landings: list[tuple[Piece, int]]  # a rack for each piece, in an order in which they fit


class Problem:
    def __init__(self, occupancy: Occupancy, job: PendingJob, movable: Set[int]) -> None:
        self.job = job
        self.supplies = [_rack_supply(occupancy, nodes, job.excluded, movable) for nodes in occupancy.open]
        self._occupancy = occupancy
        self._candidates: dict[int, Candidate] = {}

    def candidate(self, job_id: int) -> Candidate:
        if job_id not in self._candidates:
            job, rack_of = self._occupancy.jobs[job_id], self._occupancy.rack_of
            racks = [rack_of[node] for node in job.nodes if node in rack_of]
            weight = job.cost_gpu_hours * 3600 + _NUISANCE
            self._candidates[job_id] = Candidate(weight, frozenset(racks), pieces_of(job, racks))
        return self._candidates[job_id]

    def options(self, spares: int) -> Iterator[RackUse]:
        """Every way to use a rack, when racks are cleared for `spares` a slice."""
        job = self.job
        capacities = [supply.capacity for supply in self.supplies]
        sizes = sorted(Counter(job.slices).items())
        # Slurm gives each slice all the spares it can before it starts the next, so only a rack's
        # last slice can go without.
        slack = job.spares - job.min_spares
        for slices in _mixes(sizes, job.spares, max(capacities, default=0) + slack):
            most = sum(slices) + len(slices) * job.spares
            for rack, capacity in enumerate(capacities):
                if slices and capacity >= most - slack:
                    yield RackUse(rack, slices, min(capacity, most - (job.spares - spares)))


def _rack_supply(occupancy: Occupancy, nodes: list[str], excluded: Set[str], movable: Set[int]) -> RackSupply:
    supply = RackSupply()
    for node in nodes:
        jobs = occupancy.jobs_on.get(node)
        if not jobs:
            supply.free += 1
            supply.usable_free += node not in excluded
        elif jobs[0] in movable and (len(jobs) == 1 or all(job in movable for job in jobs)):
            supply.held[jobs] = supply.held.get(jobs, 0) + 1
            supply.usable_held[jobs] = supply.usable_held.get(jobs, 0) + (node not in excluded)
        else:
            continue
        supply.nodes.append(node)
    return supply


def pieces_of(job: RunningJob, racks: list[int]) -> Counter[Piece]:
    """What a job needs to start again. `racks` has the rack of each of its nodes."""
    sizes = job.slices or ([len(racks)] if len(set(racks)) == 1 else [1] * len(racks))
    return Counter(Piece(size, job.excluded) for size in sizes)


def _mixes(sizes: list[tuple[int, int]], spares: int, room: int) -> Iterator[tuple[int, ...]]:
    """Every selection from (size, how many there are) that fits in `room`, the empty one too."""
    if not sizes:
        yield ()
        return
    (size, available), others = sizes[0], sizes[1:]
    for count in range(min(available, room // (size + spares)) + 1):
        for rest in _mixes(others, spares, room - count * (size + spares)):
            yield (size,) * count + rest
