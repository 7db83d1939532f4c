"""The supervisor's books: a change of state is saved, told and published, in that order."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace

from slurm_nvl import membership, notify
from slurm_nvl.files import write_atomically
from slurm_nvl.model.run_messages import Orders, Presence
from slurm_nvl.model.run_state import RunState
from slurm_nvl.policy.recovery.decisions import News
from slurm_nvl.run.folder import Context, RunFolder
from slurm_nvl.run.supervisor.election import Title
from slurm_nvl.run.supervisor.server import Hub

_CHECKS_FOR_EACH_EPOCH = 1_000_000  # so that no supervisor repeats another's number


class Books:
    def __init__(
        self,
        folder: RunFolder,
        context: Context,
        hub: Hub,
        title: Title,
        state: RunState,
        notify_command: Sequence[str],
    ) -> None:
        self.state = state
        self._notify_command = notify_command
        self.check = title.epoch * _CHECKS_FOR_EACH_EPOCH
        self._folder = folder
        self._context = context
        self._hub = hub
        self._title = title
        self._orders = Orders(state.attempt)

    def commit(self, state: RunState, news: Iterable[News] = ()) -> None:
        self._title.confirm()
        if state.generation != self.state.generation:
            write_atomically(self._folder.membership, json.dumps(membership_of(state).to_dict()))
        self._folder.save_state(state)
        self.state = state
        for item in news:
            self.tell(item)
        self.publish()

    def tell(self, news: News) -> None:
        event = self._folder.record(self._context, news.kind, news.message, **news.details)
        notify.send(self._notify_command, "run", event.to_dict())

    def order(self, successor: str = "", check: int = 0, wait_status: int | None = None) -> None:
        """Add to the standing orders what is no part of the state."""
        orders = self._orders
        self._orders = replace(
            orders, successor=successor, check=check or orders.check, wait_status=wait_status
        )
        self.publish()

    def ask_for_check(self) -> None:
        self.check += 1
        self.order(self._orders.successor, self.check)

    def publish(self) -> None:
        state = self.state
        head = state.members[0] if state.phase == "running" else ""
        self._orders = replace(
            self._orders, attempt=state.attempt, head=head, generation=state.generation, signals=state.signals
        )
        self._hub.publish(self._orders, frozenset(state.in_service))

    def presence(self) -> dict[str, Presence]:
        """Every node that matters. One that this supervisor never heard has been silent since it began."""
        state = self.state
        unheard = Presence(silent_for=self._hub.now)
        return (
            dict.fromkeys((*state.members, *state.in_service, state.batch_host), unheard)
            | self._hub.presence()
        )


def membership_of(state: RunState) -> membership.Membership:
    racks = tuple(part.rack for part in state.slices for _ in part.active)
    return membership.Membership(state.job, state.generation, state.attempt, state.members, racks)
