"""What a node should do next about its place in Slurm.

A faulty node first *claims* a drain, then reads the others' claims. So nodes that fail together learn
whether their rack has failed, and keep to the limits, with no daemon between them.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from slurm_nvl.health.memory import History
from slurm_nvl.health.rules import REMEDIES, Report
from slurm_nvl.health.settings import HealthSettings
from slurm_nvl.model.drain_reason import CRASHED, RACK_FABRIC, Reason
from slurm_nvl.model.nodes import Node
from slurm_nvl.policy.drains.cluster_health import Board


class Step(NamedTuple):
    action: Literal["none", "claim", "wait", "drain", "hold", "reword", "resume"]
    reason: Reason | None = None
    why: str = ""


def when_faulty(
    node: str, report: Report, board: Board, claim_age: float, was_held: bool, settings: HealthSettings
) -> Step:
    mark, rack = board.reasons.get(node), board.rack_of.get(node, "")
    own = Reason(report.headline())
    with_rack = report.shared and board.lost_fabric(rack)
    reason = Reason.of_rack(rack, RACK_FABRIC) if with_rack else own
    if board.nodes[node].is_out:
        if mark is None:
            return Step("none")  # someone else's
        if not mark.is_claim:
            return _reworded(mark, reason) if not (with_rack and board.limit_on_rack(rack)) else Step("none")

    has_stood = claim_age >= settings.claim_seconds
    is_claimed = mark is not None and mark.is_claim
    limit = board.limit_on_rack(rack) if with_rack else board.limit_on_node(node, is_claimed and has_stood)
    if not is_claimed:
        # Even past the limit a fabric fault is told to the rack once, since it may turn out to be the rack's.
        is_news = report.shared and not was_held
        return (
            Step("hold", reason, limit)
            if limit and not is_news
            else Step("claim", own._replace(is_claim=True))
        )
    if not has_stood and (limit or report.shared):
        return Step("wait")
    return Step("hold", reason, limit) if limit else Step("drain", reason)


def _reworded(old: Reason, new: Reason) -> Step:
    """A reason keeps its words, and so its date, until there is more to say."""

    def gravity(reason: Reason) -> int:
        return REMEDIES.index(reason.remedy) if reason.remedy in REMEDIES and reason.rule != CRASHED else -1

    if old.is_racks != new.is_racks or gravity(new) > gravity(old):
        return Step("reword", old._replace(headline=new.headline))
    return Step("none")


def when_not_faulty(
    record: Node, passing_for: float | None, history: History, settings: HealthSettings, today: float
) -> Step:
    mark = Reason.parse(record.reason)
    if mark is None or not record.is_out or record.is_in_transit:  # a resume would cancel a reboot
        return Step("none")
    if mark.is_claim:
        return Step("resume", mark, "the fault did not last")
    if mark.stays_out or passing_for is None or passing_for < settings.return_seconds:
        return Step("none")
    returns = recent_returns(history, settings, today)
    if len(returns) >= settings.max_returns:
        why = f"it passes again, but has come back {len(returns)} times in {settings.returns_days:g} days"
        return Step("reword", mark._replace(stays_out=True), why)
    return Step("resume", mark, "it passes again")


def recent_returns(history: History, settings: HealthSettings, today: float) -> list[float]:
    return [moment for moment in history.returns if today - moment < settings.returns_days * 86400]
