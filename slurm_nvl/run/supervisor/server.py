"""The supervisor's end of the agents' connections.

It has a thread of its own, which touches neither Slurm nor the shared folder: when one of those
hangs, leases are still renewed.
"""

from __future__ import annotations

import contextlib
import selectors
import socket
import threading
import time
from dataclasses import asdict, dataclass, replace

from slurm_nvl.model.run_messages import Orders, Presence, Report, heartbeat_seconds
from slurm_nvl.model.run_state import with_tuples
from slurm_nvl.run.clock import RunningClock
from slurm_nvl.run.wire import Channel, Message

_STRANGER_SECONDS = 10.0  # for a new connection to prove that it knows the key
_MOST_STRANGERS = 4096


@dataclass
class _Agent:
    heard: float
    report: Report | None = None
    channel: Channel | None = None


@dataclass(frozen=True)
class Request:
    body: Message
    channel: Channel


class Hub:
    def __init__(self, key: str, patience: float) -> None:
        self.news = threading.Event()  # a report, connection or request is new, or an agent overdue
        self._key = key
        self._heartbeat = heartbeat_seconds(patience)
        self._clock = RunningClock(2 * self._heartbeat)
        self._lock = threading.Lock()
        self._agents: dict[str, _Agent] = {}
        self._nodes: dict[Channel, str] = {}
        self._strangers: dict[Channel, float] = {}
        self._requests: list[Request] = []
        self._orders: Orders | None = None
        self._in_service: frozenset[str] = frozenset()
        self._title_confirmed = 0.0
        self._listener = _listen()
        self.port: int = self._listener.getsockname()[1]
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)

    def start(self) -> None:
        threading.Thread(target=self._serve, daemon=True).start()

    def publish(self, orders: Orders, in_service: frozenset[str]) -> None:
        with self._lock:
            if (orders, in_service) == (self._orders, self._in_service):
                return
            for node in in_service - self._in_service:
                if node not in self._agents or self._agents[node].channel is None:
                    self._agents[node] = _Agent(self._clock.now)
            self._orders, self._in_service = orders, in_service
            for channel in list(self._nodes):
                self._send_orders(channel)

    def presence(self) -> dict[str, Presence]:
        with self._lock:
            return {
                node: Presence(agent.report, agent.channel is not None, self._clock.now - agent.heard)
                for node, agent in self._agents.items()
            }

    @property
    def now(self) -> float:
        return self._clock.now

    def confirm_title(self, as_of: float) -> None:
        self._title_confirmed = as_of

    def take_requests(self) -> list[Request]:
        with self._lock:
            requests, self._requests = self._requests, []
        return requests

    def answer(self, request: Request, answer: Message) -> None:
        with self._lock:
            self._send(request.channel, answer)

    def _serve(self) -> None:
        next_review = next_alarm = 0.0
        unchallenged = True
        while True:
            ready = self._selector.select(self._heartbeat / 4)
            with self._lock:
                now = self._clock.tick()
                if now >= next_review:
                    next_review = now + self._heartbeat / 2
                    unchallenged = self._everyone_in_touch()
                    self._drop_strangers()
                if not unchallenged and now >= next_alarm:
                    next_alarm = now + self._heartbeat / 4
                    self.news.set()
                # Only an agent that has lost touch can take over, and the shared folder would say so.
                renew = unchallenged or now - self._title_confirmed < 1.5 * self._heartbeat
                for key, _ in ready:
                    if key.data is None:
                        self._accept()
                    else:
                        self._read(key.data, renew)
            if not self.news.is_set():
                time.sleep(self._heartbeat / 20)  # heartbeats are cheaper by the handful

    def _everyone_in_touch(self) -> bool:
        oldest = self._clock.now - 3 * self._heartbeat
        agents = (self._agents[node] for node in self._in_service)
        return all(agent.heard >= oldest for agent in agents)

    def _drop_strangers(self) -> None:
        for channel, since in list(self._strangers.items()):
            if self._clock.now - since > _STRANGER_SECONDS or len(self._strangers) > _MOST_STRANGERS:
                self._drop(channel)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            sock, _ = self._listener.accept()
            sock.setblocking(False)
            channel = Channel(sock, self._key, accepted=True)
            self._selector.register(sock, selectors.EVENT_READ, channel)
            self._strangers[channel] = self._clock.now

    def _read(self, channel: Channel, renew: bool) -> None:
        try:
            messages = channel.receive()
        except OSError:
            self._drop(channel)
            return
        for message in messages:
            self._strangers.pop(channel, None)
            if message.get("request") == {"ping": True}:
                self._send(channel, {})
            elif "request" in message:
                self._requests.append(Request(message["request"], channel))
                self.news.set()
            elif "report" in message:
                self._take_report(channel, Report(**with_tuples(message["report"])))
            if channel in self._nodes:
                self._agents[self._nodes[channel]].heard = self._clock.now
            if "sent" in message and renew:
                self._send(channel, {"lease": message["sent"]})

    def _take_report(self, channel: Channel, report: Report) -> None:
        agent = self._agents.setdefault(report.node, _Agent(self._clock.now))
        agent.report = report
        if agent.channel is not channel:
            if agent.channel is not None:
                self._drop(agent.channel)
            agent.channel, self._nodes[channel] = channel, report.node
            self._send_orders(channel)
        self.news.set()

    def _send_orders(self, channel: Channel) -> None:
        if self._orders is not None:
            orders = replace(self._orders, retired=self._nodes[channel] not in self._in_service)
            self._send(channel, {"orders": asdict(orders)})

    def _send(self, channel: Channel, message: Message) -> None:
        try:
            channel.send(message)
        except OSError:
            self._drop(channel)

    def _drop(self, channel: Channel) -> None:
        with contextlib.suppress(KeyError, ValueError):
            self._selector.unregister(channel.socket)
        channel.close()
        self._strangers.pop(channel, None)
        if node := self._nodes.pop(channel, None):
            self._agents[node].channel = None
            self.news.set()


def _listen() -> socket.socket:
    if socket.has_dualstack_ipv6():
        return socket.create_server(("", 0), family=socket.AF_INET6, dualstack_ipv6=True, backlog=4096)
    return socket.create_server(("", 0), backlog=4096)
