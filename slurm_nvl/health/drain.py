"""A node's own drain and return: read Slurm's records, take the step that follows, and remember it."""

from __future__ import annotations

from collections.abc import Callable

from slurm_nvl.clock import Clock
from slurm_nvl.errors import NvlError
from slurm_nvl.health import log
from slurm_nvl.health.memory import BootMemory, NodeHistory
from slurm_nvl.health.settings import HealthSettings
from slurm_nvl.model.drain_reason import DrainReason, NodeComment
from slurm_nvl.model.health_rules import HealthReport
from slurm_nvl.model.nodes import Node
from slurm_nvl.model.racks import Rack
from slurm_nvl.policy.drains import own_node
from slurm_nvl.policy.drains.cluster_health import ClusterHealth
from slurm_nvl.slurm.client import SlurmClient


class NodeDrain:
    def __init__(
        self,
        node: str,
        settings: HealthSettings,
        memory: BootMemory,
        history: NodeHistory,
        slurm: SlurmClient,
        clock: Clock,
    ) -> None:
        self._node, self._settings, self._memory, self._history = node, settings, memory, history
        self._slurm, self._clock = slurm, clock
        self._racks: list[Rack] | None = None

    def settle(
        self, report: HealthReport, read_rack: bool, judge_afresh: Callable[[], HealthReport]
    ) -> HealthReport:
        """`judge_afresh` is called if an admin has put the node back in service, which clears its past."""
        memory, history = self._memory, self._history
        memory.asked = self._clock.monotonic()
        # One reading serves both questions, or a resume between two would look like a fresh fault.
        cluster = self._read_cluster() if report.verdict == "faulty" else None
        record = self._own_record(cluster)
        if history.is_out and not record.is_out:
            log.say(self._settings, f"{self._node} was resumed by hand; its old faults are forgotten")
            history.is_out, history.returns = False, []
            report = judge_afresh()
        if report.verdict == "faulty":
            record = self._when_faulty(report, cluster)
        else:
            self._when_not_faulty(record)
            if read_rack:
                self._read_cluster()
        if history.is_out:
            memory.xids_while_out = memory.xids.count
        self._write_comment(record)
        return report

    def _when_faulty(self, report: HealthReport, cluster: ClusterHealth | None) -> Node:
        memory = self._memory
        for _ in range(2):  # a claim, and what follows from it
            cluster = cluster or self._read_cluster()
            record = cluster.nodes[self._node]
            written = cluster.reasons.get(self._node)
            if not (written and written.is_claim):
                memory.claimed = None
            elif memory.claimed is None:  # its hook was killed
                memory.claimed = self._clock.monotonic()
            age = 0.0 if memory.claimed is None else self._clock.monotonic() - memory.claimed
            step = own_node.when_faulty(self._node, report, cluster, age, bool(memory.held), self._settings)
            if step.action in ("none", "reword"):
                self._now_out(step.reason or written)
            if self._take(step, record, report) != "claim":
                break
            cluster = None
        return record

    def _when_not_faulty(self, record: Node) -> None:
        memory, history = self._memory, self._history
        memory.claimed, memory.held, memory.rack_fault = None, "", ""
        written = DrainReason.parse(record.reason)
        now = self._clock.monotonic()
        if written and not written.is_claim and record.is_out and not history.is_out:
            history.is_out = True  # the warden set it DOWN
            memory.passing_since = memory.passing_since and now
        passing_for = None if memory.passing_since is None else now - memory.passing_since
        step = own_node.when_not_faulty(
            record, passing_for, history.returns, self._settings, self._clock.time()
        )
        self._take(step, record)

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
            memory.claimed = self._clock.monotonic()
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
                now = self._clock.time()
                history.returns = [*own_node.recent_returns(history.returns, self._settings, now), now]
            history.is_out = False
            self._say(f"{node} is back in service: {step.why}", "resume")
        return step.action

    def _now_out(self, reason: DrainReason | None) -> None:
        memory = self._memory
        self._history.is_out, memory.claimed, memory.held = True, None, ""
        memory.rack_fault = reason.headline if reason and reason.is_rack_fault else ""

    def _write_comment(self, record: Node) -> None:
        comment = str(NodeComment(self._memory.domain, self._memory.held))
        if comment != record.comment and NodeComment.parse(record.comment) is not None:
            self._update(comment=comment)
        self._memory.noted_domain = self._memory.domain

    def _own_record(self, cluster: ClusterHealth | None) -> Node:
        record = (cluster.nodes if cluster else self._slurm.nodes([self._node])).get(self._node)
        if record is None:
            raise NvlError(f"Slurm has no node {self._node} in any partition.")
        return record

    def _read_cluster(self) -> ClusterHealth:
        if self._racks is None:
            self._racks = self._slurm.racks()
        cluster = ClusterHealth(self._slurm.nodes(), self._racks, self._settings, self._clock.time())
        self._memory.surveyed = self._clock.monotonic()
        self._memory.rack_domain = cluster.domain(cluster.rack_of.get(self._node, ""))
        return cluster

    def _update(self, **fields: str) -> None:
        if self._settings.mode == "act":
            self._slurm.update_nodes([self._node], **fields)

    def _say(self, message: str, kind: str = "") -> None:
        event = {"kind": kind, "node": self._node} if kind else {}
        log.say_if_new(self._settings, self._memory.said, "step", message, kind == "storm", **event)
