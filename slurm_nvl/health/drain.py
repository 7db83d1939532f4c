"""A node's dealings with Slurm: read the records, take the step that follows, and remember it."""

from __future__ import annotations

import time
from collections.abc import Callable

from slurm_nvl.errors import NvlError
from slurm_nvl.health import log
from slurm_nvl.health.memory import History, Memory
from slurm_nvl.health.settings import HealthSettings
from slurm_nvl.model.drain_reason import DrainReason, NodeComment
from slurm_nvl.model.health_rules import HealthReport
from slurm_nvl.model.nodes import Node
from slurm_nvl.model.racks import Rack
from slurm_nvl.policy.drains import own_node
from slurm_nvl.policy.drains.cluster_health import ClusterHealth
from slurm_nvl.slurm import cluster, node_admin


class Dealings:
    def __init__(self, node: str, settings: HealthSettings, memory: Memory, history: History) -> None:
        self._node, self._settings, self._memory, self._history = node, settings, memory, history
        self._timeout = settings.slurm_timeout_seconds
        self._racks: list[Rack] | None = None

    def settle(
        self, report: HealthReport, survey: bool, judge_afresh: Callable[[], HealthReport]
    ) -> HealthReport:
        """`judge_afresh` is called if an admin has put the node back in service, which clears its past."""
        memory, history = self._memory, self._history
        memory.asked = time.monotonic()
        # One reading serves both questions, or a resume between two would look like a fresh fault.
        board = self._board() if report.verdict == "faulty" else None
        record = self._own_record(board)
        if history.is_out and not record.is_out:
            log.say(self._settings, f"{self._node} was resumed by hand; its old faults are forgotten")
            history.is_out, history.returns = False, []
            report = judge_afresh()
        if report.verdict == "faulty":
            record = self._deal_with_fault(report, board)
        else:
            self._deal_without_fault(record)
            if survey:
                self._board()
        if history.is_out:
            memory.xids_while_out = memory.ledger.count
        self._leave_note(record)
        return report

    def _deal_with_fault(self, report: HealthReport, board: ClusterHealth | None) -> Node:
        memory = self._memory
        for _ in range(2):  # a claim, and what follows from it
            board = board or self._board()
            record = board.nodes[self._node]
            mark = board.reasons.get(self._node)
            if not (mark and mark.is_claim):
                memory.claimed = None
            elif memory.claimed is None:  # its hook was killed
                memory.claimed = time.monotonic()
            age = 0.0 if memory.claimed is None else time.monotonic() - memory.claimed
            step = own_node.when_faulty(self._node, report, board, age, bool(memory.held), self._settings)
            if step.action in ("none", "reword"):
                self._now_out(step.reason or mark)
            if self._take(step, record, report) != "claim":
                break
            board = None
        return record

    def _deal_without_fault(self, record: Node) -> None:
        memory, history = self._memory, self._history
        memory.claimed, memory.held, memory.rack_fault = None, "", ""
        mark = DrainReason.parse(record.reason)
        if mark and not mark.is_claim and record.is_out and not history.is_out:  # the warden set it DOWN
            history.is_out = True
            memory.passing_since = memory.passing_since and time.monotonic()
        passing_for = None if memory.passing_since is None else time.monotonic() - memory.passing_since
        self._take(
            own_node.when_not_faulty(record, passing_for, history.returns, self._settings, time.time()),
            record,
        )

    def _take(self, step: own_node.DrainStep, record: Node, report: HealthReport | None = None) -> str:
        """Returns the action that was taken."""
        memory, history, node = self._memory, self._history, self._node
        reason = step.reason
        if reason is None:
            self._say("")
        elif step.action == "hold":
            if memory.claimed is not None:
                self._update(state="undrain")
            memory.claimed, memory.held = None, report.cause.rule if report else ""
            self._say(f"STORM: {node} is NOT drained, since health.{step.why}: {reason.headline}", "storm")
        elif self._settings.mode == "observe":
            verb = "drain" if step.action == "claim" else step.action
            self._say(f"observing: would {verb} {node}: {reason.headline}")
            return "none"
        elif step.action == "claim":
            self._update(state="drain", reason=str(reason))
            memory.claimed = time.monotonic()
        elif step.action == "drain":
            self._now_out(reason)
            self._update(state="drain", reason=str(reason))
            self._say(f"drained {node}: {reason.headline}", "drain")
        elif step.action == "reword":
            self._update(reason=str(reason))
            self._say(f"{node} stays out: {step.why or reason.headline}", "drain")
        elif step.action == "resume":
            self._update(state="resume" if "down" in record.state else "undrain")
            if not reason.is_claim:
                history.returns = [
                    *own_node.recent_returns(history.returns, self._settings, time.time()),
                    time.time(),
                ]
            history.is_out = False
            self._say(f"{node} is back in service: {step.why}", "resume")
        return step.action

    def _now_out(self, reason: DrainReason | None) -> None:
        memory = self._memory
        self._history.is_out, memory.claimed, memory.held = True, None, ""
        memory.rack_fault = reason.headline if reason and reason.is_rack_fault else ""

    def _leave_note(self, record: Node) -> None:
        note = str(NodeComment(self._memory.domain, self._memory.held))
        if note != record.comment and NodeComment.parse(record.comment) is not None:
            self._update(comment=note)
        self._memory.noted_domain = self._memory.domain

    def _own_record(self, board: ClusterHealth | None) -> Node:
        record = (board.nodes if board else node_admin.records(self._node, self._timeout)).get(self._node)
        if record is None:
            raise NvlError(f"Slurm has no node {self._node} in any partition.")
        return record

    def _board(self) -> ClusterHealth:
        if self._racks is None:
            self._racks = cluster.racks(self._timeout)
        board = ClusterHealth(node_admin.records("", self._timeout), self._racks, self._settings, time.time())
        self._memory.surveyed = time.monotonic()
        self._memory.rack_domain = board.domain(board.rack_of.get(self._node, ""))
        return board

    def _update(self, **fields: str) -> None:
        if self._settings.mode == "act":
            node_admin.update([self._node], self._timeout, **fields)

    def _say(self, message: str, kind: str = "") -> None:
        event = {"kind": kind, "node": self._node} if kind else {}
        log.say_if_new(self._settings, self._memory.said, "step", message, kind == "storm", **event)
