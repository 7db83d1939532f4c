"""Handing over to Slurm's sbatch, which then answers the user itself."""

from __future__ import annotations

import os
import re
import signal
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

from slurm_nvl.slurm.command import run
from slurm_nvl.slurm.errors import SlurmError
from slurm_nvl.slurm.programs import locate

_CALLS_NVL = re.compile(rb"\A#!.*(?:nvl[- ]sbatch|slurm_nvl)", re.DOTALL)
_HELP_LINE = re.compile(r"^\s+(?:-\w, )?--([\w-]+)(=?)", re.MULTILINE)


def _search_path(environ: Mapping[str, str]) -> dict[str, str]:
    """`environ`, less the folders on PATH in which `sbatch` is a link to nvl or a wrapper of it."""
    folders = environ.get("PATH", os.defpath).split(os.pathsep)
    return {**environ, "PATH": os.pathsep.join(f for f in folders if not _calls_nvl(f))}


def _calls_nvl(folder: str) -> bool:
    try:
        with open(os.path.join(folder, "sbatch"), "rb") as file:
            return bool(_CALLS_NVL.match(file.read(4096)))
    except OSError:
        return False


def help_text(environ: Mapping[str, str]) -> str:
    """sbatch's help, which also lists the options of the site's plugins; empty without Slurm."""
    try:
        return run(["sbatch", "--help"], environ=_search_path(environ))
    except SlurmError:
        return ""


def documented_options(environ: Mapping[str, str]) -> dict[str, bool]:
    """The long options in sbatch's help, and whether each takes a value."""
    return {name: bool(equals) for name, equals in _HELP_LINE.findall(help_text(environ))}


def find(environ: Mapping[str, str]) -> str:
    return locate("sbatch", _search_path(environ))


def folder(environ: Mapping[str, str]) -> str:
    """Where Slurm's commands are; empty without Slurm."""
    try:
        return os.path.dirname(os.path.abspath(find(environ)))
    except SlurmError:
        return ""


def become(program: str, argv: Sequence[str], environ: Mapping[str, str], stdin: bytes | None) -> NoReturn:
    """Replace this process, so that output, exit code, signals and --wait are sbatch's own."""
    sys.stdout.flush()
    sys.stderr.flush()
    if stdin is not None:
        memory = os.memfd_create("script")
        with open(memory, "wb", closefd=False) as file:
            file.write(stdin)
            file.seek(0)
        os.set_inheritable(os.dup2(memory, 0), True)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execve(program, list(argv), environ)
    except OSError as error:
        raise SlurmError(f"cannot run {program}: {error.strerror}.") from None
