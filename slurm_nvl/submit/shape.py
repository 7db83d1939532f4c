"""The decision: does a job run in slices under a supervisor, or go to sbatch as it is?"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from slurm_nvl.errors import NvlError
from slurm_nvl.model import hostlist
from slurm_nvl.model.racks import Rack, rack_of_node
from slurm_nvl.model.slices import SlicePlan, plan_slices
from slurm_nvl.submit.nvl_options import Wishes
from slurm_nvl.submit.site import Floor, TargetCluster


class Job(NamedTuple):
    """What the decision depends on."""

    nodes: int  # 0 where Slurm is free to choose
    wishes: Wishes
    obstacle: str = ""  # why no supervisor can run it, as the end of a sentence
    untouchable: bool = False  # not even --segment may be added
    named: tuple[str, ...] = ()  # --nodelist
    excluded: tuple[str, ...] = ()


class Plain(NamedTuple):
    """A job for sbatch, without spares."""

    reason: str = ""  # empty where nobody would expect any
    segment: int = 0
    slices: int = 0  # set where the segments are all that the user asked for


class Sliced(NamedTuple):
    plan: SlicePlan
    required: tuple[tuple[str, ...], ...] = ()  # the named nodes of the first slices
    off_limits: tuple[str, ...] = ()  # the nodes left out of a --nodelist that offers a choice


def decide(job: Job, site: TargetCluster) -> Plain | Sliced:
    wishes, nodes = job.wishes, job.nodes
    asked = wishes.sized or bool(wishes.protection)
    if job.untouchable:
        return Plain(job.obstacle)
    if not nodes:
        reason = "its node count is left to Slurm (give --nodes=N)" if asked else ""
        return Plain(job.obstacle or reason, wishes.slice_size if wishes.sized else 0)
    if nodes == 1 and not wishes.protection:
        return Plain()

    floor = site.floor
    if floor.defect and (asked or nodes >= wishes.slice_size):
        raise NvlError(floor.defect)
    if floor.defect or not floor.rack_size:
        return Plain("its partition has no racks" if asked or nodes >= wishes.slice_size else "")

    size = wishes.slice_size
    if wishes.sized and size > floor.rack_size:
        plan_slices(nodes, floor.rack_size, size)  # refuses, with the way out
    if nodes <= floor.rack_size and nodes != size and not (wishes.sized and nodes > size):
        if not wishes.protection:
            reason = f"it fits one rack but is no slice of {size} (--spares=N asks for some)"
            return Plain(job.obstacle or reason, nodes)
        size = nodes
    if job.obstacle and not wishes.sized and (nodes % size or size > floor.rack_size):
        return Plain(job.obstacle)
    if job.obstacle or (wishes.recovery == "off" and _in_rack_order(floor.racks)):
        if nodes % size or size > floor.rack_size:
            plan_slices(nodes, floor.rack_size, size)  # as above; segments have no limit on their number
        return Plain(job.obstacle, size, 0 if job.obstacle else nodes // size)

    spares = 0 if wishes.recovery == "off" else wishes.spares
    return _place(plan_slices(nodes, floor.rack_size, size, spares, wishes.min_spares), job, floor)


def _in_rack_order(racks: Sequence[Rack]) -> bool:
    """Whether Slurm's own order of nodes, by name, keeps each rack's ranks together."""
    homes = rack_of_node(racks)
    runs = itertools.groupby(sorted(homes, key=hostlist.natural_key), homes.get)
    return sum(1 for _ in runs) == len(racks)


def _place(plan: SlicePlan, job: Job, floor: Floor) -> Plain | Sliced:
    named, barred = dict.fromkeys(job.named), set(job.excluded)
    if not floor.racks:
        chunks = _chunks(list(named), plan.size) if len(named) <= plan.nodes else []
        return Sliced(plan, tuple(chunks))

    homes = rack_of_node(floor.racks)
    if stranger := next((node for node in named if node not in homes), None):
        return Plain(f"--nodelist names {stranger}, which is in none of its partition's racks")
    offers_choice = len(named) > plan.nodes
    off_limits = tuple(node for node in homes if node not in named) if offers_choice else ()
    required = [
        chunk
        for rack in (() if offers_choice else floor.racks)
        for chunk in _chunks([node for node in rack.nodes if node in named], plan.size)
    ]
    if len(required) > plan.count:
        return Plain(f"the nodes of its --nodelist do not fall into {plan.count} slices of {plan.size}")

    barred.update(off_limits)
    room = [sum(node not in barred for node in rack.nodes) for rack in floor.racks]
    return Sliced(_affordable(plan, room), tuple(required), off_limits)


def _chunks(nodes: list[str], size: int) -> list[tuple[str, ...]]:
    return [tuple(nodes[start : start + size]) for start in range(0, len(nodes), size)]


def _affordable(plan: SlicePlan, room: list[int]) -> SlicePlan:
    """The plan, with fewer spares where they would keep the job from ever starting.

    Components start one by one, each as large as it can. Where slices share a rack, the spares of
    the first can take the place of the last.
    """
    least = plan.size + plan.min_spares
    for spares in range(plan.spares, plan.min_spares - 1, -1):
        greedy = (divmod(nodes, plan.size + spares) for nodes in room)
        if sum(whole + (left >= least) for whole, left in greedy) >= plan.count:
            return dataclasses.replace(plan, spares=spares)
    most = sum(nodes // least for nodes in room)
    advice = f"Use --nodes={most * plan.size}, or" if most else "Use"
    raise NvlError(
        f"the job needs {plan.count} slices of {least} nodes, but the racks open to it hold only {most}.\n"
        f"{advice} a smaller --slice-size or another partition."
    )
