"""Judging a run's nodes, from what their agents and slurmctld say."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping

from slurm_nvl.model.faults import Fault
from slurm_nvl.model.nodes import Node
from slurm_nvl.model.run_messages import AgentStatus, heartbeat_seconds, overdue_seconds
from slurm_nvl.model.run_state import RunState
from slurm_nvl.model.runspec import DRAIN_PREFIX, RunSettings

_RACK_DRAIN = f"{DRAIN_PREFIX} rack "


def find_faults(
    state: RunState,
    agents: Mapping[str, AgentStatus],
    nodes: Mapping[str, Node],
    settings: RunSettings,
    starting: Container[str] = (),
    unstartable: Container[str] = (),
) -> list[Fault]:
    """The nodes that must leave service. `starting` ones have had no agent yet, and get more time."""
    faults = []
    for part in state.slices:
        found = []
        for name in part.nodes:
            patience = settings.start_seconds if name in starting else settings.patience_seconds
            found.append(_judge(name, agents[name], nodes.get(name), patience, name in unstartable))
        if not (known := [fault for fault in found if fault]):
            continue
        others = (name for name, fault in zip(part.nodes, found, strict=True) if not fault)
        if not _more_to_come(known, [name for name in others if name not in starting], agents, settings):
            faults += known
    return faults


def _judge(
    name: str, agent: AgentStatus, node: Node | None, patience: float, unstartable: bool
) -> Fault | None:
    if agent.report and agent.report.fault:
        return Fault(name, "verdict", f"is faulty ({agent.report.fault})", agent.report.rack_wide)
    if agent.silent_for > patience:
        return Fault(name, "silent", f"has been silent for {patience:g} s")
    if unstartable and not agent.connected:
        return Fault(name, "silent", "cannot start a step")
    if node and "down" in node.state:
        return Fault(name, "down", f"is down ({node.reason or 'no reason given'})")
    if node and "drain" in node.state and node.reason.startswith(DRAIN_PREFIX):
        return Fault(name, "drain", f"was drained ({node.reason})", node.reason.startswith(_RACK_DRAIN))
    return None


def _more_to_come(
    faults: list[Fault], others: Iterable[str], agents: Mapping[str, AgentStatus], settings: RunSettings
) -> bool:
    """Nodes that crash together run out of patience a heartbeat apart. That is one fault, not many."""
    patience = settings.patience_seconds
    fresh = patience + 2 * heartbeat_seconds(patience)
    return all(fault.cause == "silent" and agents[fault.node].silent_for < fresh for fault in faults) and any(
        agents[name].silent_for > overdue_seconds(patience) for name in others
    )


def broken_attempt(state: RunState, agents: Mapping[str, AgentStatus]) -> str:
    """Why the script must run again although its nodes are well; empty if it need not."""
    if state.phase != "running":
        return ""
    reports = [report for node in state.members if node in state.active and (report := agents[node].report)]
    if fenced := [report.node for report in reports if report.fenced == state.attempt]:
        return f"{fenced[0]} lost touch with the supervisor and stopped its tasks"
    head = next((report for report in reports if report.node == state.members[0]), None)
    if head and head.generation >= state.generation and head.script != state.attempt:
        return f"the agent on {head.node} was killed, and lost track of the script"
    return ""


def all_clear(state: RunState, agents: Mapping[str, AgentStatus], patience: float) -> bool:
    """Whether the active nodes may take over their ranks: no other copy of any rank can be left."""

    def is_ready(node: str) -> bool:
        agent = agents[node]
        report = agent.report
        return (
            agent.connected
            and report is not None
            and report.clear_for == state.attempt
            and not report.retired
        )

    def is_gone(node: str) -> bool:
        agent = agents[node]
        if agent.report and agent.report.retired and agent.report.clear_for == state.attempt:
            return True
        # Slurm ends a down node's agent last, with SIGKILL, and so its tasks are gone as well.
        killed_by_slurm = state.failed.get(node) == "down" and agent.report and not agent.connected
        return state.failed.get(node) == "silent" or agent.silent_for > patience or bool(killed_by_slurm)

    members, active = set(state.members), set(state.active)
    arriving = active - members if state.phase == "running" else active
    return not state.moving and all(map(is_ready, arriving)) and all(map(is_gone, members - active))


def script_status(state: RunState, agents: Mapping[str, AgentStatus]) -> int | None:
    """The wait status of this attempt's script, once it has ended."""
    report = agents[state.members[0]].report if state.phase == "running" else None
    return report.wait_status if report and report.script == state.attempt else None
