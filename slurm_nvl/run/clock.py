"""Time that passes only while this process runs."""

from __future__ import annotations

from slurm_nvl.clock import Clock


class RunningClock:
    """Counts at most `longest_step` between two ticks.

    After `scontrol suspend`, or a stall of its own, a process must not blame its peers for a
    silence that it slept through.
    """

    def __init__(self, clock: Clock, longest_step: float) -> None:
        self.now = 0.0
        self.woke_at = 0.0  # when it last went on after standing still
        self._clock = clock
        self._longest_step = longest_step
        self._last_tick = clock.monotonic()

    def tick(self) -> float:
        previous, self._last_tick = self._last_tick, self._clock.monotonic()
        self.now += min(self._last_tick - previous, self._longest_step)
        if self._last_tick - previous > self._longest_step:
            self.woke_at = self.now
        return self.now
