"""Writes the bundle into a folder, again and again, without losing the site's edits."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from slurm_nvl.errors import NvlError
from slurm_nvl.files import read_bytes, write_atomically
from slurm_nvl.model import stored
from slurm_nvl.settings import slurm_folder
from slurm_nvl.site.bundle import InstallPaths
from slurm_nvl.slurm.errors import SlurmMissingError
from slurm_nvl.slurm.programs import locate

Outcome = Literal["written", "unchanged", "updated", "kept", "conflict"]

MANIFEST = ".nvl-files.json"
NEW_SUFFIX = ".new"  # neither `Include *.conf`, systemd nor cron reads such a file


@dataclass(frozen=True)
class _Manifest(stored.Record):
    sha256: dict[str, str] = field(default_factory=dict)  # of each file as it was last shipped


def site_paths(folder: str, programs: str | None = None, slurm_conf: str | None = None) -> InstallPaths:
    """The paths as this machine has them, unless they are given."""
    paths = InstallPaths(
        bundle=os.path.abspath(folder),
        programs=os.path.abspath(programs or programs_folder()),
        slurm_conf=os.path.abspath(slurm_conf or slurm_folder()),
    )
    try:
        return paths._replace(slurm_programs=os.path.dirname(os.path.abspath(locate("scontrol"))))
    except SlurmMissingError:
        return paths


def programs_folder() -> str:
    """Where nvl-hook is. Links are followed only if they must be: a site may switch versions by one."""
    folders = [os.path.dirname(spell(sys.argv[0])) for spell in (os.path.abspath, os.path.realpath)]
    beside = (folder for folder in folders if os.path.exists(os.path.join(folder, "nvl-hook")))
    return next(beside, sysconfig.get_path("scripts"))


def outcome(new: str, present: str | None, last_shipped: str | None) -> Outcome:
    """What to do with one file, from the digests of its three versions."""
    if present is None:
        return "written"
    if present == new:
        return "unchanged"
    if present == last_shipped:
        return "updated"
    return "kept" if new == last_shipped else "conflict"


def install(files: Mapping[str, str], folder: str) -> dict[str, Outcome]:
    """The outcome for each path. In a conflict the site's file stays, and ours goes beside it."""
    manifest = os.path.join(folder, MANIFEST)
    last_shipped = _Manifest()
    with contextlib.suppress(NvlError):  # without a readable one, every file that differs is the site's own
        last_shipped = stored.load(_Manifest, read_bytes(manifest), manifest)
    digests = {name: _digest(text.encode()) for name, text in files.items()}
    outcomes = {}
    for name, text in files.items():
        path = os.path.join(folder, name)
        present = _digest(read_bytes(path)) if os.path.exists(path) else None
        outcomes[path] = decided = outcome(digests[name], present, last_shipped.sha256.get(name))
        if decided in ("written", "updated", "conflict"):
            _make_folder(os.path.dirname(path))
            target = path + NEW_SUFFIX if decided == "conflict" else path
            write_atomically(target, text, 0o755 if text.startswith("#!") else 0o644)
    write_atomically(manifest, stored.dump(replace(last_shipped, sha256=digests)) + "\n")
    return outcomes


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _make_folder(path: str) -> None:
    """Open to all, whatever the umask: every user's sbatch reads what slurm.conf includes."""
    if os.path.isdir(path):
        return
    _make_folder(os.path.dirname(os.path.abspath(path)))
    try:
        os.mkdir(path)
        os.chmod(path, 0o755)
    except OSError as error:
        raise NvlError(f"cannot make the folder {path}: {error.strerror}.") from None
