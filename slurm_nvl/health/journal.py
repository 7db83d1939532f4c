"""Where the hooks say what they saw and did. slurmd throws their output away."""

from __future__ import annotations

import contextlib
import sys
import syslog
import time

from slurm_nvl.health.settings import HealthSettings


def say(settings: HealthSettings, message: str, loud: bool = False) -> None:
    message = " ".join(message.split())
    if settings.log_file:
        with contextlib.suppress(OSError), open(settings.log_file, "a") as file:
            file.write(f"{time.strftime('%Y-%m-%dT%H:%M:%S%z')} {'ALERT ' * loud}{message}\n")
    else:
        syslog.openlog("nvl-health", facility=syslog.LOG_DAEMON)
        syslog.syslog(syslog.LOG_CRIT if loud else syslog.LOG_NOTICE, message)
    with contextlib.suppress(OSError):
        print(f"nvl: {message}", file=sys.stderr, flush=True)


def say_if_new(
    settings: HealthSettings, said: dict[str, str], subject: str, message: str, loud: bool = False
) -> None:
    """An empty message closes the subject."""
    if message and said.get(subject) != message:
        say(settings, message, loud)
    said[subject] = message
