"""The start of every shim: `shim FOLDER PROGRAM ARGUMENTS...`."""

from __future__ import annotations

import importlib
import os
import signal
from collections.abc import Mapping, Sequence
from typing import NoReturn

from slurm_nvl.run.folder import RunFolder
from slurm_nvl.run.processes import original_environment
from slurm_nvl.slurm.command import SHIM_FOLDER_VARIABLE, SlurmError, locate


def main(arguments: list[str]) -> int:
    path, program, *words = arguments
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    module = importlib.import_module(f"{__package__}.{program}")
    return int(module.main(RunFolder(path), words, original_environment()))


def real(program: str, folder: RunFolder, environment: Mapping[str, str]) -> str:
    return locate(program, {**environment, SHIM_FOLDER_VARIABLE: folder.shims})


def become(program: str, folder: RunFolder, words: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """Replace this process by Slurm's own program."""
    path = real(program, folder, environment)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execve(path, [program, *words], environment)
    except OSError as error:
        raise SlurmError(f"cannot run {path}: {error.strerror}.") from None
