"""The ways to run a cluster that the simulator compares, and what each makes of a job."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum

from slurm_nvl.capacity.site import CapacitySettings
from slurm_nvl.model.runspec import RunSettings
from slurm_nvl.model.slices import DEFAULT_SLICE_SIZE, DEFAULT_SPARES, MAX_SLICES, SlicePlan, plan_slices
from slurm_nvl.policy.defrag.settings import DefragSettings


class Policy(Enum):
    ANYWHERE = "anywhere"
    RACKS = "racks"
    SEGMENTS = "segments"
    SPARES = "spares"
    DEFRAG = "defrag"

    @property
    def title(self) -> str:
        return _TITLES[self]


_TITLES = {
    Policy.ANYWHERE: "ignore racks",
    Policy.RACKS: "whole racks",
    Policy.SEGMENTS: "stock segments",
    Policy.SPARES: "slices + spares",
    Policy.DEFRAG: "spares + defrag",
}


@dataclass(frozen=True)
class Rules:
    racks: int
    rack_size: int
    slice_size: int = DEFAULT_SLICE_SIZE
    spares: int = DEFAULT_SPARES
    hot: bool = False  # a swap costs no unsaved work
    max_recoveries: int = 20
    anchored: bool = False  # a run's first component is outside the racks, so any slice's rack can be let go
    move_wait_seconds: float = RunSettings.move_wait_seconds
    costs: CapacitySettings = field(default_factory=CapacitySettings)
    defrag: DefragSettings = field(default_factory=DefragSettings)

    def __post_init__(self) -> None:
        plan_slices(self.slice_size, self.rack_size, self.slice_size)  # refuses a slice that fits no rack

    def unit(self, policy: Policy) -> int:
        """The nodes of a large job that must share a rack."""
        return {Policy.ANYWHERE: 1, Policy.RACKS: self.rack_size}.get(policy, self.slice_size)


def shape(nodes: int, policy: Policy, rules: Rules) -> tuple[SlicePlan, bool]:
    """A job's slices, and whether nvl supervises it. A large job takes the nearest whole number of units."""
    if policy is Policy.ANYWHERE:
        return SlicePlan(nodes, 1), False
    if nodes < rules.slice_size:
        return SlicePlan(1, nodes), False
    size = rules.unit(policy)
    count = max(1, (2 * nodes + size - 1) // (2 * size))
    if policy in (Policy.SPARES, Policy.DEFRAG) and count <= MAX_SLICES:
        return plan_slices(count * size, rules.rack_size, size, rules.spares), True
    return SlicePlan(count, size), False
