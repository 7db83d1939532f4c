"""The admin's one loop: read the cluster once, and hand that reading to the duties that are due.

Each round of a duty has a thread of its own, so a slow probe or a long solve holds up no other duty.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import NamedTuple, Protocol

from slurm_nvl.admin.cluster_reader import ClusterReader, JobScope
from slurm_nvl.clock import Clock
from slurm_nvl.errors import NvlError
from slurm_nvl.slurm.client import SlurmClient

_SLACK = 0.05  # the share by which a pause may grow, so that two duties can share a reading


class Duty(Protocol):
    scope: JobScope  # the jobs that it needs to see

    def round(self, reader: ClusterReader) -> float | None:
        """Observe, decide and act. Returns the seconds until the next round, or None if it has finished."""

    def recover(self, error: NvlError) -> float:
        """Report a round that failed. Returns the seconds until the next."""


class _Due(NamedTuple):
    earliest: float
    latest: float


class AdminLoop:
    def __init__(self, duties: Sequence[Duty], slurm: SlurmClient, clock: Clock, once: bool = False) -> None:
        """With `once`, a duty that fails is not tried again."""
        self._slurm, self._clock, self._once = slurm, clock, once
        self._alone = len(duties) == 1
        self._waiting = dict.fromkeys(duties, _Due(clock.monotonic(), clock.monotonic()))
        self._running: dict[Future[float | None], Duty] = {}
        self._errors: list[NvlError] = []

    def run(self) -> None:
        """Until every duty has finished. Only then is an error raised."""
        while self._waiting or self._running:
            self.turn()
        if len(self._errors) > 1:
            raise NvlError("\n".join(dict.fromkeys(map(str, self._errors))))
        if self._errors:
            raise self._errors[0]

    def turn(self) -> None:
        """Start the duties that are due. Then wait until one has ended its round, or the next is due."""
        now = self._clock.monotonic()
        if self._seconds_to_wait(now) == 0:
            due = [duty for duty, when in self._waiting.items() if when.earliest <= now]
            reader = ClusterReader(self._slurm, self._clock, max(duty.scope for duty in due))
            for duty in due:
                del self._waiting[duty]
                self._running[_start(duty, reader)] = duty
        seconds = self._seconds_to_wait(now)
        if not self._running:
            self._clock.sleep(seconds or 0)
        for ended in wait(self._running, seconds, FIRST_COMPLETED).done:
            duty = self._running.pop(ended)
            if (pause := self._pause_after(duty, ended)) is not None:
                earliest = self._clock.monotonic() + pause
                self._waiting[duty] = _Due(earliest, earliest + _SLACK * pause)

    def _seconds_to_wait(self, now: float) -> float | None:
        if not self._waiting:
            return None
        latest = min(when.latest for when in self._waiting.values())
        return max(max(w.earliest for w in self._waiting.values() if w.earliest <= latest) - now, 0)

    def _pause_after(self, duty: Duty, ended: Future[float | None]) -> float | None:
        try:
            return ended.result()
        except NvlError as known:
            error = known
        except Exception as unexpected:
            if self._alone:
                raise
            error = NvlError(f"{type(unexpected).__name__}: {unexpected}")
        if self._once:
            self._errors.append(error)
            return None
        return duty.recover(error)


def _start(duty: Duty, reader: ClusterReader) -> Future[float | None]:
    """A pool's threads would keep an interrupted program alive, for good if one waits for a lock."""
    future: Future[float | None] = Future()

    def work() -> None:
        try:
            future.set_result(duty.round(reader))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future
