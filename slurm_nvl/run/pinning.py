"""A run keeps the nvl that it started with, so that an upgrade cannot mix two versions in one job."""

from __future__ import annotations

import hashlib
import os
import shutil

from slurm_nvl import __version__, runtime

_PACKAGE = os.path.dirname(os.path.abspath(runtime.__file__))


def pinned_runtime(copies: str) -> str:
    """The runtime.py of a copy of this package. Runs of one user and one version share the copy."""
    if os.path.dirname(os.path.dirname(_PACKAGE)) == os.path.abspath(copies):
        return os.path.join(_PACKAGE, "runtime.py")
    home = os.path.join(copies, f"{__version__}-{_fingerprint()}")
    if not os.path.isdir(home):
        draft = f"{home}.{os.urandom(6).hex()}"
        shutil.copytree(_PACKAGE, os.path.join(draft, "slurm_nvl"))
        for folder, _, _ in os.walk(draft):
            os.chmod(folder, 0o755)  # the original may be read-only
        try:
            os.rename(draft, home)
        except OSError:  # another job was quicker
            shutil.rmtree(draft)
    return os.path.abspath(os.path.join(home, "slurm_nvl", "runtime.py"))


def _fingerprint() -> str:
    sources = sorted(
        os.path.join(folder, name)
        for folder, _, names in os.walk(_PACKAGE)
        for name in names
        if name.endswith(".py")
    )
    stamps = [(path, status.st_size, status.st_mtime_ns) for path in sources for status in [os.stat(path)]]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()[:12]
