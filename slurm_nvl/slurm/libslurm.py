"""The one thing that no Slurm command can do: end a job with an exit code, from outside its batch step."""

from __future__ import annotations

import ctypes
import os
import struct
import subprocess
import sys

from slurm_nvl.slurm.errors import SlurmError
from slurm_nvl.slurm.releases import Release

_TAKES_STEP_ID = Release(25, 11)
_NO_VAL = 0xFFFFFFFE


def complete_job(job: int, wait_status: int, release: Release, plugin_folders: str, timeout: float) -> None:
    """Runs in another process, because libslurm exits on what it dislikes."""
    libraries = (os.path.join(folder, "libslurmfull.so") for folder in plugin_folders.split(":"))
    library = next(filter(os.path.exists, libraries), "libslurm.so")
    root = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    argv = [sys.executable, "-E", "-S", "-m", __name__, library, str(release), str(job), str(wait_status)]
    try:
        done = subprocess.run(argv, cwd=root, capture_output=True, text=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        raise SlurmError("slurm_complete_job gave no answer.") from None
    if done.returncode:
        raise SlurmError(f"slurm_complete_job failed: {done.stderr.strip()[-200:] or 'refused'}")


def _call(library: str, release: Release, job: int, wait_status: int) -> int:
    slurm = ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    slurm.slurm_init(None)
    if release >= _TAKES_STEP_ID:
        step_id = ctypes.create_string_buffer(struct.pack("QIII", 0, job, _NO_VAL, _NO_VAL), 64)
        return int(slurm.slurm_complete_job(step_id, ctypes.c_uint32(wait_status)))
    return int(slurm.slurm_complete_job(ctypes.c_uint32(job), ctypes.c_uint32(wait_status)))


if __name__ == "__main__":
    sys.exit(bool(_call(sys.argv[1], Release.parse(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))))
