"""Options that Slurm obeys but does not show: --signal, and in older releases --segment."""

from __future__ import annotations

import re
import signal
from typing import NamedTuple

_SIGNAL = re.compile(r"(?:([BR]{1,2}):)?(?:SIG)?([A-Z0-9]{1,8})(?:@([0-9]{1,5}))?")
_DEFAULT_SECONDS = 60  # as sbatch's


class Signal(NamedTuple):
    number: int
    batch_only: bool
    seconds: int


def parse_signal(text: str) -> Signal | None:
    """A value of --signal; None unless it names a signal that a job can catch.

    >>> parse_signal("B:USR1@90")
    Signal(number=10, batch_only=True, seconds=90)
    """
    match = _SIGNAL.fullmatch(text.upper())
    if not match:
        return None
    flags, name, seconds = match.groups("")
    number = int(name if name.isdigit() else signal.Signals.__members__.get(f"SIG{name}", 0))
    if not 0 < number < signal.NSIG or number in (signal.SIGKILL, signal.SIGSTOP):
        return None
    return Signal(number, "B" in flags, int(seconds or _DEFAULT_SECONDS))


def directive(script: str, option: str) -> str:
    """The last value that the #SBATCH lines at the head of a script give a long option; else empty."""
    value = ""
    for line in script.splitlines():
        if line.strip() and not line.lstrip().startswith("#"):
            break
        if line.startswith("#SBATCH"):
            words = line[1:].partition("#")[0]
            value = [value, *re.findall(rf"""\s--{option}[=\s]+["']?([^\s"']+)""", words)][-1]
    return value
