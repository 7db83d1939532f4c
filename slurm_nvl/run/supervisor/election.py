"""Being the supervisor, and ceasing to be it. Whoever made the highest claim in the run's folder is."""

from __future__ import annotations

from slurm_nvl.run.folder import RunFolder
from slurm_nvl.run.supervisor.server import Server

# A supervisor's exit codes. Any other is a crash.
STOOD_DOWN = 0
RUN_OVER = 3


class NotSupervisorError(Exception):
    """This process is not the supervisor, or no longer, and must exit with `code`."""

    def __init__(self, code: int = STOOD_DOWN) -> None:
        self.code = code


def confirm(folder: RunFolder, server: Server, epoch: int) -> None:
    """Returns only if the claim of that epoch still stands."""
    asked = server.now
    if folder.newest_epoch() > epoch:
        raise NotSupervisorError
    server.confirm_election(asked)
