"""How a job says that it has just saved."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from slurm_nvl.errors import NvlError
from slurm_nvl.model.tag import JobTag, split_comment
from slurm_nvl.slurm.client import SlurmClient
from slurm_nvl.slurm.comments import change_tag

PROGRESS_VARIABLE = "NVL_PROGRESS_FILE"


def next_stamp(comment: str, now: int) -> int:
    """Defrag waits for the stamp to change, so a second save within one second counts as the next."""
    tag = split_comment(comment)[1] or JobTag()
    return now + (tag.checkpointed in (now, now + 1))


def stamp(slurm: SlurmClient, job: str, now: float) -> None:
    records = slurm.jobs([job])
    named = [record for record in records if job in (str(record.id), record.array_task)]
    if not named or named[0].state != "RUNNING":
        raise NvlError(f"job {job} is not running, so it has no checkpoint to note.")
    change_tag(slurm, named[0], checkpointed=next_stamp(named[0].comment, int(now)))


def note_progress(environ: Mapping[str, str]) -> None:
    """For a run's watchdog."""
    if path := environ.get(PROGRESS_VARIABLE):
        try:
            Path(path).touch()
        except OSError as error:
            raise NvlError(f"cannot touch {path}: {error.strerror}.") from None
