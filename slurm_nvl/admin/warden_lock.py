"""Keeps the warden of `nvl admin run` idle while `nvl health warden` runs on the same host.

Any number of the latter may run, each for its own `health.nodes`, so they share the lock. A user who may
not write to the folder does without it.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterator

from slurm_nvl.errors import NvlError
from slurm_nvl.health.memory import make_private_folder


@contextlib.contextmanager
def held(folder: str, give_way: bool) -> Iterator[bool]:
    """Whether this warden may work. One that does not give way waits for the other's round to end."""
    with contextlib.ExitStack() as stack:
        ours = True
        try:
            make_private_folder(folder)
            lock = os.open(os.path.join(folder, "warden.lock"), os.O_RDWR | os.O_CREAT, 0o600)
            stack.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB if give_way else fcntl.LOCK_SH)
        except (NvlError, OSError) as error:
            ours = not isinstance(error, BlockingIOError)
        yield ours
