"""The supervisor's end of the agents' connections: who is there, their leases, and their orders.

The listener calls it from a thread of its own, which touches neither Slurm nor the shared folder: when
one of those hangs, leases are still renewed.
"""

from __future__ import annotations

import itertools
import json
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from slurm_nvl.clock import Clock
from slurm_nvl.model.run_messages import AgentReport, AgentStatus, Orders, UserRequest
from slurm_nvl.model.run_timing import Timing
from slurm_nvl.run.clock import RunningClock
from slurm_nvl.run.wire import Channel, encode, with_tuples


@dataclass(slots=True)
class _Agent:
    heard: float
    report: AgentReport | None = None
    channel: Channel | None = None


class Server:
    def __init__(self, clock: Clock, timing: Timing, wake: Callable[[], object]) -> None:
        """`wake` is called when a report, a connection or a request is new, or an agent overdue."""
        self.lock = threading.RLock()  # held by whoever calls `tick`, `receive` or `drop`
        self.timing, self.wake = timing, wake
        self._clock = RunningClock(clock, 2 * self.timing.tick)
        self._agents: dict[str, _Agent] = {}
        self._connected: dict[Channel, _Agent] = {}
        self._numbers = itertools.count(1)
        self._requests: list[UserRequest] = []
        self._askers: dict[int, Channel] = {}
        self._orders: dict[bool, bytes] = {}  # for a node in service, and for one that is not
        self._in_service: frozenset[str] = frozenset()
        self._unchallenged = self._renews = False
        self._elected_as_of = self._next_review = 0.0

    @property
    def now(self) -> float:
        return self._clock.now

    # For the deciding thread

    def publish(self, orders: Orders, in_service: Iterable[str]) -> None:
        with self.lock:
            before, self._in_service = self._in_service, frozenset(in_service)
            for node in self._in_service - before:
                if node not in self._agents or self._agents[node].channel is None:
                    self._agents[node] = _Agent(self.now)
            old, self._orders = (
                self._orders,
                {
                    serves: encode("orders", vars(orders) | {"retired": not serves})
                    for serves in (True, False)
                },
            )
            for node, agent in self._agents.items():
                new = self._orders[node in self._in_service]
                if agent.channel and new != old.get(node in before):
                    self._send(agent.channel, new)

    def agents(self, known: Iterable[str]) -> dict[str, AgentStatus]:
        """With all of `known`: a node that this supervisor never heard has been silent since it began."""
        with self.lock:
            now = self.now
            return dict.fromkeys(known, AgentStatus(silent_for=now)) | {
                node: AgentStatus(agent.report, agent.channel is not None, now - agent.heard)
                for node, agent in self._agents.items()
            }

    def take_requests(self) -> list[UserRequest]:
        with self.lock:
            requests, self._requests = self._requests, []
        return requests

    def reply(self, request: int, answer: dict[str, Any]) -> None:
        with self.lock:
            self._send(self._askers.pop(request), json.dumps(answer).encode())

    def confirm_election(self, as_of: float) -> None:
        self._elected_as_of = as_of

    # For the listener

    def tick(self) -> None:
        now = self._clock.tick()
        if now >= self._next_review:
            self._next_review = now + self.timing.tick / 2
            oldest, agents = now - self.timing.overdue, self._agents
            self._unchallenged = all(agents[node].heard >= oldest for node in self._in_service)
            if not self._unchallenged:
                self.wake()
        # Only an agent that has lost touch can take over, and the shared folder would say so.
        # After standing still, this process cannot know who has.
        is_sure = self._unchallenged and self._elected_as_of >= self._clock.woke_at
        is_elected = is_sure or now - self._elected_as_of < 1.5 * self.timing.tick
        self._renews = is_elected and bool(self._orders)

    def receive(self, channel: Channel, line: bytes) -> None:
        if line[:1] == b"{":
            self._take_message(channel, json.loads(line))
        elif agent := self._connected.get(channel):
            agent.heard = self._clock.now
            if self._renews:
                self._send(channel, line)

    def drop(self, channel: Channel) -> None:
        channel.close()
        if agent := self._connected.pop(channel, None):
            agent.channel = None
            self.wake()

    def _take_message(self, channel: Channel, message: dict[str, Any]) -> None:
        if message.get("request") == {"ping": True}:
            self._send(channel, b"{}")
            return
        if "request" in message:
            self._requests.append(UserRequest(next(self._numbers), message["request"]))
            self._askers[self._requests[-1].number] = channel
        elif "report" in message:
            self._take_report(channel, AgentReport(**with_tuples(message["report"])))
        self.wake()

    def _take_report(self, channel: Channel, report: AgentReport) -> None:
        agent = self._agents.setdefault(report.node, _Agent(self.now))
        agent.report, agent.heard = report, self.now
        if agent.channel is not channel:
            if agent.channel:
                self.drop(agent.channel)
            agent.channel, self._connected[channel] = channel, agent
            if self._orders:
                self._send(channel, self._orders[report.node in self._in_service])

    def _send(self, channel: Channel, line: bytes) -> None:
        try:
            channel.send(line)
        except OSError:
            self.drop(channel)
