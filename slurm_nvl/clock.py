"""The time, as something that is passed in, so that a test or a simulation can supply its own."""

from __future__ import annotations

import time
from typing import Protocol


class Clock(Protocol):
    def time(self) -> float:
        """Seconds since the epoch, for what is stored or compared with Slurm's times."""

    def monotonic(self) -> float:
        """Seconds that never go back, for intervals."""

    def sleep(self, seconds: float, /) -> None: ...


SYSTEM_CLOCK: Clock = time
