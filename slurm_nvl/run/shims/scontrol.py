"""scontrol, inside a run."""

from __future__ import annotations

import contextlib

from slurm_nvl.errors import NvlError
from slurm_nvl.run.folder import RunFolder
from slurm_nvl.run.shims.dispatch import become

_CHECK_SECONDS = 60.0


def main(folder: RunFolder, words: list[str], environment: dict[str, str]) -> int:
    if "requeue" in words and str(folder.state().job) in words:
        # A script that asks for this may have been hit by a GPU fault. Then a swap ends it here.
        with contextlib.suppress(NvlError):
            folder.ask_supervisor({"check": True}, _CHECK_SECONDS)
    become("scontrol", folder, words, environment)
