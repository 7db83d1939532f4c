"""Noticing a script that has stopped making progress."""

from __future__ import annotations

import contextlib
import os

from slurm_nvl.run.folder import Context, RunFolder

_LOOK_SECONDS = 1.0


class Watchdog:
    """Progress is a touch of $NVL_PROGRESS_FILE or, in a run that never touches it, any output."""

    def __init__(self, folder: RunFolder, context: Context, limit_seconds: float) -> None:
        self._folder = folder
        self._outputs = (context.stdout, context.stderr)
        self._limit = limit_seconds
        self._signs: object = None
        self._changed = self._looked = 0.0

    def has_stalled(self, generation: int, now: float) -> bool:
        if not self._limit or now - self._looked < _LOOK_SECONDS:
            return False
        signs = (generation, _stamp(self._folder.progress) or [_stamp(path) for path in self._outputs])
        if signs != self._signs:
            self._signs, self._changed = signs, now
        self._looked = now
        return now - self._changed > self._limit


def _stamp(path: str) -> tuple[int, int] | None:
    with contextlib.suppress(OSError), open(path, "rb") as file:  # unlike stat, open asks an NFS server
        status = os.fstat(file.fileno())
        return status.st_mtime_ns, status.st_size
    return None
