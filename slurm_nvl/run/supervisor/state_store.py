"""Saving a run's state: first what the tasks read, then the state itself, then the events that led to it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace

from slurm_nvl import notify
from slurm_nvl.membership import Membership
from slurm_nvl.model.events import Event
from slurm_nvl.model.run_state import RunState
from slurm_nvl.run.folder import RunFolder


class StateStore:
    def __init__(
        self, folder: RunFolder, output: str, notify_command: Sequence[str], saved: RunState | None
    ) -> None:
        self._folder, self._output, self._notify_command = folder, output, notify_command
        self._generation = saved.generation if saved else 0
        if saved:
            self.tell(folder.missing_events(saved))

    def save(self, run: RunState, events: Sequence[Event]) -> None:
        """Raises NvlError, and then tells nobody of the events."""
        events = _on_one_line(events)
        if run.generation != self._generation:
            self._folder.write("membership.json", json.dumps(membership_of(run).to_dict()))
        saved = replace(run, last_events=tuple(json.dumps(event.to_dict()) for event in events))
        self._folder.write("state.json", saved.to_json())
        self._generation = run.generation
        self.tell(events)

    def tell(self, events: Sequence[Event]) -> None:
        self._folder.record(events := _on_one_line(events), self._output)
        for event in events:
            notify.send(self._notify_command, "run", event.to_dict())


def _on_one_line(events: Sequence[Event]) -> list[Event]:
    return [replace(event, message=" ".join(event.message.split())) for event in events]


def membership_of(run: RunState) -> Membership:
    racks = tuple(part.rack for part in run.slices for _ in part.active)
    return Membership(run.job, run.generation, run.attempt, run.members, racks)
