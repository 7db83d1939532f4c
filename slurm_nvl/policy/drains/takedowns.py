"""Which of the nodes that runs report may be set DOWN. A report is a user's word, so it is only a hint."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from slurm_nvl.model.drain_reason import RACK_CRASHED, DrainReason
from slurm_nvl.model.runspec import DRAIN_PREFIX
from slurm_nvl.model.tag import split_comment
from slurm_nvl.policy.drains.cluster_health import ClusterHealth
from slurm_nvl.slurm.node_admin import Allocation


class Hint(NamedTuple):
    job: int  # its first component's id
    node: str
    is_silent: bool  # else released


def hints(jobs: Sequence[Allocation]) -> list[Hint]:
    found = []
    for job in jobs:
        tag = split_comment(job.comment)[1]
        if tag and tag.supervised:
            found += [Hint(job.leader, node, True) for node in tag.silent]
            found += [Hint(job.leader, node, False) for node in tag.released]
    return list(dict.fromkeys(found))


class Jobs:
    def __init__(self, parts: Sequence[Allocation]) -> None:
        self.on_node: dict[str, set[int]] = defaultdict(set)
        self.components: dict[int, list[Allocation]] = defaultdict(list)
        for part in parts:
            self.components[part.leader].append(part)
            for node in part.nodes:
                self.on_node[node].add(part.leader)

    def take_out(self, node: str) -> None:
        for job in self.on_node.pop(node, ()):
            self.components[job] = [
                part._replace(nodes=tuple(n for n in part.nodes if n != node))
                for part in self.components[job]
            ]


def is_open(hint: Hint, jobs: Jobs, board: ClusterHealth) -> bool:
    """Whether a DOWN would serve a purpose and harm no job, if the hint proves true."""
    node = board.nodes.get(hint.node)
    if node is None or "down" in node.state or node.is_in_transit:
        return False
    holders = jobs.on_node[hint.node]
    if holders - {hint.job}:
        return False
    if not hint.is_silent and not (holders and node.is_out and node.reason.startswith(DRAIN_PREFIX)):
        return False
    if not holders and node.is_out and hint.node not in board.reasons:
        return False  # an admin has it, and may well have switched it off
    return _survives(hint.node, jobs.components[hint.job])


def _survives(node: str, components: Sequence[Allocation]) -> bool:
    """Slurm takes a DOWN node out of *each* component up to its own, and requeues one of a single node."""
    live = [part for part in components if part.state != "completing"]
    fewest = 2 if len(components) > 1 else 1
    for part in live:
        if part.state == "configuring" or len(part.nodes) - (node in part.nodes) < fewest:
            return False
        if part.job == part.leader and part.batch_host == node:
            return False  # if it is only cut off, its batch step must live to see the network again
    return True


class Takedown(NamedTuple):
    node: str
    reason: str
    limit: str = ""  # if one forbids it


def takedowns(
    open_hints: Sequence[Hint], dead: Collection[str], jobs: Jobs, board: ClusterHealth
) -> Iterator[Takedown]:
    """`dead` are the nodes that gave the warden itself no answer. Each takedown counts against the next."""
    for hint in open_hints:
        if (hint.is_silent and hint.node not in dead) or not is_open(hint, jobs, board):
            continue
        record, rack = board.nodes[hint.node], board.rack_of.get(hint.node, "")
        if record.is_out and not board.reasons.get(hint.node, DrainReason("")).is_claim:
            reason, limit = record.reason, ""
        elif board.is_most_of(rack, dead):
            reason, limit = str(DrainReason.of_rack(rack, RACK_CRASHED)), board.limit_on_rack(rack)
        else:
            reason, limit = str(DrainReason.crashed()), board.limit_on_node(hint.node)
        yield Takedown(hint.node, reason, limit)
        if not limit:
            board = board.with_node_down(hint.node, reason)
            jobs.take_out(hint.node)
