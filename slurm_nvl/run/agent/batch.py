"""The batch step: it lays out the run's folder, and then serves as its node's agent."""

from __future__ import annotations

import contextlib
import os
import pwd
import resource
import shlex
import signal
import tempfile
from dataclasses import replace

from slurm_nvl import runtime
from slurm_nvl.errors import NvlError
from slurm_nvl.files import read_bytes, write_atomically
from slurm_nvl.model.runspec import RunSpec, spec_in
from slurm_nvl.model.variables import outside_any_run
from slurm_nvl.run.agent.host import AgentHost
from slurm_nvl.run.agent.main import serve
from slurm_nvl.run.folder import BatchStep, RunFolder
from slurm_nvl.run.pinning import pinned_runtime, remove_unused
from slurm_nvl.run.processes import original_environment
from slurm_nvl.run.shims import PROGRAMS
from slurm_nvl.slurm.command_client import CommandClient

_LARGEST_BATCH_SCRIPT = 1 << 30
_TIDYING_SECONDS = 2.0  # for each answer of slurmctld


def main(arguments: list[str]) -> int:
    spec = spec_in(os.fsdecode(read_bytes(arguments[0], _LARGEST_BATCH_SCRIPT)))
    step = _this_step()
    user = pwd.getpwuid(os.getuid()).pw_name
    folder = RunFolder.of_job(spec.settings.state_dir, user, step.environment["SLURM_CLUSTER_NAME"], step.job)
    try:
        *python, own = runtime.command()
        pinned = pinned_runtime(copies := os.path.join(os.path.dirname(folder.path), "runtime"))
        if pinned != own:
            remove_unused(copies, CommandClient(_TIDYING_SECONDS), user, step.job)
            os.execve(python[0], [*python, pinned, "batch", *arguments], original_environment())
        _lay_out(folder, spec, step)
    except (OSError, NvlError) as error:
        cause = f"{error.strerror or 'it cannot be written'}." if isinstance(error, OSError) else error
        trouble = f"cannot keep this run's state in {folder.path} (run.state_dir): {cause}"
        if spec.anchored or spec.required_nodes:  # rank 0's node, which runs the script, may not be this one
            raise NvlError(f"{trouble}\nSet it to a folder that every node can write.") from None
        with tempfile.TemporaryDirectory(prefix="nvl-", ignore_cleanup_errors=True) as local:
            folder = RunFolder(os.path.join(local, str(step.job)))
            _lay_out(folder, spec, replace(step, local_because=trouble))
            wait_status = serve(AgentHost(folder, in_batch_step=True))
    else:
        wait_status = serve(AgentHost(folder, in_batch_step=True))
    code = os.waitstatus_to_exitcode(wait_status)
    if code < 0:  # die as the script did, so that Slurm records the same end
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    return code


def _this_step() -> BatchStep:
    environment = outside_any_run(original_environment())
    umask = os.umask(0)
    os.umask(umask)
    return BatchStep(
        job=int(environment["SLURM_JOB_ID"]),
        requeue_count=int(environment.get("SLURM_RESTART_COUNT", 0)),
        batch_host=environment["SLURMD_NODENAME"],
        key=os.urandom(32).hex(),
        environment=environment,
        directory=os.getcwd(),
        umask=umask,
        stdout=os.readlink("/proc/self/fd/1"),
        stderr=os.readlink("/proc/self/fd/2"),
        open_files=resource.getrlimit(resource.RLIMIT_NOFILE)[0],
    )


def _lay_out(folder: RunFolder, spec: RunSpec, step: BatchStep) -> None:
    if os.path.exists(folder.spec_file):
        older = folder.spec().token
        if older != spec.token:  # Slurm's job ids have started again
            os.rename(folder.path, f"{folder.path}.{older}")
    os.makedirs(folder.path, 0o755, exist_ok=True)
    if os.stat(folder.path).st_uid != os.getuid():
        raise PermissionError(0, "it belongs to someone else")
    os.makedirs(folder.shims, 0o755, exist_ok=True)
    write_atomically(folder.spec_file, spec.to_json(), 0o600)
    write_atomically(folder.script, spec.script, 0o700)
    for program in PROGRAMS:
        command = shlex.join([*runtime.command(), "shim", folder.path, program])
        shim = f'#!/bin/bash --posix\nexec {command} "$@"\n'
        write_atomically(os.path.join(folder.shims, program), os.fsencode(shim), 0o755)
    folder.save_batch_step(step)
