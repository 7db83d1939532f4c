"""Signals by name, and the value of sbatch's --signal."""

from __future__ import annotations

import re
import signal
from typing import NamedTuple

_SIGNAL = re.compile(r"(?:([BR]{1,2}):)?([A-Z0-9]{1,11})(?:@([0-9]{1,5}))?")
_DEFAULT_SECONDS = 60  # as sbatch's


class Signal(NamedTuple):
    number: int
    batch_only: bool
    seconds: int  # how long before the time limit

    @property
    def can_be_caught(self) -> bool:
        return self.number not in (signal.SIGKILL, signal.SIGSTOP)


def signal_number(name: str) -> int:
    """The signal that USR1, sigusr1 or 10 stands for; 0 if there is none."""
    if re.fullmatch(r"[0-9]{1,8}", name):
        return int(name) if int(name) < signal.NSIG else 0
    return int(signal.Signals.__members__.get("SIG" + name.upper().removeprefix("SIG"), 0))


def parse_signal(text: str) -> Signal | None:
    """A value of --signal; None unless it names a signal.

    >>> parse_signal("B:USR1@90")
    Signal(number=10, batch_only=True, seconds=90)
    """
    match = _SIGNAL.fullmatch(text.upper())
    if not match or not (number := signal_number(match[2])):
        return None
    return Signal(number, "B" in (match[1] or ""), int(match[3] or _DEFAULT_SECONDS))


def parse_warning(text: str) -> Signal | None:
    """The same, but only a signal that a job can catch and act on."""
    found = parse_signal(text)
    return found if found and found.can_be_caught else None
