"""Whatever the release offered is still offered. More is welcome."""

import os
import subprocess
import sys
from pathlib import Path

import slurm_nvl

HERE = Path(__file__).parent
PACKAGE = Path(slurm_nvl.__file__).parent


def test_no_released_command_flag_key_or_name_is_gone():
    env = os.environ | {"PYTHONPATH": str(PACKAGE.parent)}
    done = subprocess.run(
        [sys.executable, HERE / "surface.py"], env=env, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    gone = set((HERE / "released.txt").read_text().splitlines()) - set(done.stdout.splitlines())
    assert not gone, "\n".join(["no longer so:", *sorted(gone)])


def test_a_queued_jobs_command_still_reaches_nvl(tmp_path):
    """The batch script names runtime.py by its path, and gives it the script itself."""
    (tmp_path / "script").touch()
    line = (HERE / "samples/batch-script").read_text().splitlines()[2]
    *options, runtime, role, _ = line.split()[2:]
    argv = [sys.executable, *options, PACKAGE / runtime.partition("/slurm_nvl/")[2], role, "script"]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr.splitlines()[0]) == (1, "nvl: this job's spec is empty.")
