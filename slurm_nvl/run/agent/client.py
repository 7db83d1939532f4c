"""An agent's connection to whoever is the supervisor, and the lease that comes with it."""

from __future__ import annotations

import socket
import threading
import time
from dataclasses import asdict

from slurm_nvl.errors import NvlError
from slurm_nvl.model.run_messages import Orders, Report, heartbeat_seconds, lease_seconds
from slurm_nvl.model.run_state import with_tuples
from slurm_nvl.run.clock import RunningClock
from slurm_nvl.run.folder import Claim, RunFolder
from slurm_nvl.run.wire import Channel, Message


class Uplink:
    """Nothing here blocks: finding and dialling the supervisor happen on another thread."""

    def __init__(self, folder: RunFolder, key: str, incarnation: int, patience: float) -> None:
        self.orders: Orders | None = None
        self.claim: Claim | None = None  # the newest that was seen
        self.clock = RunningClock(2 * heartbeat_seconds(patience))
        self._folder = folder
        self._key = key
        self._incarnation = incarnation
        self._heartbeat = heartbeat_seconds(patience)
        self._lease = lease_seconds(patience)
        self._renewed = 0.0
        self._hoped = 0.0  # when there last was a reason to expect a supervisor
        self._sent = 0.0
        self._dialled = 0.0
        self._reported: Report | None = None
        self._channel: Channel | None = None
        self._dialler: threading.Thread | None = None

    @property
    def socket(self) -> socket.socket | None:
        return self._channel.socket if self._channel else None

    @property
    def expired(self) -> bool:
        return self.clock.now - self._renewed > self._lease

    @property
    def leaderless_for(self) -> float:
        """Seconds beyond a lease in which no supervisor has answered and no new one has appeared."""
        return self.clock.now - max(self._renewed, self._hoped) - self._lease

    def hope(self) -> None:
        self._hoped = self.clock.now

    def receive(self) -> None:
        if self._channel is None:
            return
        try:
            messages = self._channel.receive()
        except BlockingIOError:
            return
        except OSError:
            self._hang_up()
            return
        for message in messages:
            if "lease" in message:
                self._renewed = message["lease"]  # our own clock, when we asked
            if "orders" in message:
                self.orders = Orders(**with_tuples(message["orders"]))

    def send(self, report: Report) -> None:
        """Send the report if it has changed, and a heartbeat if one is due."""
        now = self.clock.now
        if self._channel and self.expired and now - self._dialled > 2 * self._heartbeat:
            self._hang_up()
        if self._channel is None:
            if self._dialler is None or not self._dialler.is_alive():
                self._dialler = threading.Thread(target=self._dial, daemon=True)
                self._dialler.start()
            return
        message: Message = {"report": asdict(report)} if report != self._reported else {}
        if message or now - self._sent >= self._heartbeat:
            self._reported, self._sent = report, now
            try:
                self._channel.send(message | {"sent": now})
            except OSError:
                self._hang_up()

    def _hang_up(self) -> None:
        if self._channel:
            self._channel.close()
        self._channel = self._reported = None

    def _dial(self) -> None:
        try:
            claim = self._folder.newest_claim()
            if claim != self.claim:
                self.claim = claim
                self.hope()
            if claim and claim.incarnation == self._incarnation:
                channel = Channel.connect(claim.address, self._key, self._heartbeat)
                channel.socket.setblocking(False)
                self._dialled = self.clock.now
                self._channel = channel
                return
        except (OSError, NvlError):
            pass
        time.sleep(self._heartbeat / 10)
