"""Signals for the batch shell, when the script runs on another node than the batch step."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from slurm_nvl.model.run_messages import Presence
from slurm_nvl.model.run_state import RunState
from slurm_nvl.model.runspec import RunSpec
from slurm_nvl.run.processes import signal_number

_DEFAULT_NOTICE_SECONDS = 60  # --signal's, without @


def with_signals(spec: RunSpec, state: RunState, presence: Mapping[str, Presence], now: float) -> RunState:
    """The state, with the signals that the script is owed. They wait while there is no script."""
    head = presence[state.members[0]].report if state.phase == "running" else None
    if head is None or head.script != state.attempt:
        return state
    batch = presence[state.batch_host].report
    if batch and (fresh := batch.batch_signals[state.relayed :]):
        return replace(state, signals=state.signals + fresh, relayed=state.relayed + len(fresh))
    # Slurm sends --signal=B: to the batch host, dead or not.
    if (
        spec.signals_batch_step
        and state.end_time
        and state.failed.get(state.batch_host) in ("silent", "down")
    ):
        name, _, notice = spec.signal.rpartition(":")[2].partition("@")
        warned = len(state.signals) > state.relayed
        if not warned and now >= state.end_time - int(notice or _DEFAULT_NOTICE_SECONDS):
            return replace(state, signals=(*state.signals, signal_number(name)))
    return state
