"""How a job says that it has just saved."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from slurm_nvl.errors import NvlError
from slurm_nvl.model.tag import JobTag, split_comment
from slurm_nvl.slurm.client import SlurmClient

PROGRESS_VARIABLE = "NVL_PROGRESS_FILE"


def stamped(comment: str, now: int) -> str:
    """Defrag waits for the stamp to change, so a second save within one second counts as the next."""
    tag = split_comment(comment)[1] or JobTag()
    return replace(tag, checkpointed=now + (tag.checkpointed in (now, now + 1))).attach(comment)


def stamp(slurm: SlurmClient, job: str, now: float) -> None:
    records = slurm.jobs([job])
    named = [record for record in records if job in (str(record.id), record.array_task)]
    if not named or named[0].state != "RUNNING":
        raise NvlError(f"job {job} is not running, so it has no checkpoint to note.")
    if (comment := stamped(named[0].comment, int(now))) != named[0].comment:
        slurm.set_comment(named[0], comment)


def note_progress(environ: Mapping[str, str]) -> None:
    """For a run's watchdog."""
    if path := environ.get(PROGRESS_VARIABLE):
        try:
            Path(path).touch()
        except OSError as error:
            raise NvlError(f"cannot touch {path}: {error.strerror}.") from None
