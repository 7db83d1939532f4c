"""The supervisor's process: `supervisor FOLDER REQUEUE_COUNT NODE first|takeover|handover EPOCH`."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
import time
import traceback
from typing import NoReturn

from slurm_nvl.model.run_timing import Timing
from slurm_nvl.run.folder import RunFolder
from slurm_nvl.run.processes import CATCHABLE_SIGNALS
from slurm_nvl.run.supervisor.election import RUN_OVER, NotSupervisorError
from slurm_nvl.run.supervisor.host import SupervisorHost
from slurm_nvl.run.supervisor.loop import Supervisor
from slurm_nvl.run.supervisor.start import start
from slurm_nvl.slurm.command_client import CommandClient

_REST_FOR_EACH_BUSY_SECOND = 2  # when thousands report at once, the listener needs the interpreter more


def main(arguments: list[str]) -> int:
    path, requeue_count, node, occasion, newest_epoch = arguments
    folder = RunFolder(path)
    folders = [folder.spec().slurm_folder, os.environ.get("PATH", os.defpath)]
    os.environ["PATH"] = os.pathsep.join(filter(None, folders))
    return serve(
        SupervisorHost(node, folder, CommandClient()), int(requeue_count), occasion, int(newest_epoch) + 1
    )


def serve(host: SupervisorHost, requeue_count: int, occasion: str, epoch: int) -> int:
    """Returns the exit code. After a crash the agent starts another, and gives up if that recurs."""
    # They are meant for the script or its tasks. Slurm's commands inherit the mask, and so survive them too.
    signal.pthread_sigmask(signal.SIG_BLOCK, CATCHABLE_SIGNALS)
    threading.excepthook = _crash
    try:
        supervisor = start(host, requeue_count, occasion, epoch)
        threading.Thread(target=_guard, args=(supervisor, host), daemon=True).start()
        while True:
            began = time.thread_time()
            pause = supervisor.turn()
            time.sleep(_REST_FOR_EACH_BUSY_SECOND * (time.thread_time() - began))
            host.wait(pause)
    except NotSupervisorError as end:
        if end.code == RUN_OVER:
            host.launcher.close()
        return end.code
    finally:
        host.launcher.stop_sruns()


def _guard(supervisor: Supervisor, host: SupervisorHost) -> NoReturn:
    """End this process as soon as another is the supervisor."""
    pause = Timing.of(host.folder.spec()).tick / 2
    try:
        while True:
            with contextlib.suppress(OSError):
                supervisor.confirm_election()
            time.sleep(pause)
    except NotSupervisorError as end:
        host.launcher.stop_sruns()
        os._exit(end.code)  # the other thread may be in the middle of a decision that is no longer ours


def _crash(failure: threading.ExceptHookArgs) -> None:
    """Without its listener a supervisor is deaf."""
    traceback.print_exception(failure.exc_value)
    os._exit(1)
