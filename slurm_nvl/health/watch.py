"""`nvl-hook watch`: follows the kernel log, polls the devices, and has a look whenever a job asks.

Each has a thread of its own, so that an Xid is reported at once while nvidia-smi or DCGM hangs.
"""

from __future__ import annotations

import contextlib
import os
import select
import socket
import stat
import threading
import time
from collections.abc import Callable, Iterator
from typing import NoReturn

from slurm_nvl.errors import NvlError
from slurm_nvl.health import log
from slurm_nvl.health.memory import make_private_folder, open_lock, try_lock
from slurm_nvl.health.node_check import Keeper
from slurm_nvl.health.probes import kernel_log
from slurm_nvl.health.probes.live import Look
from slurm_nvl.health.settings import HealthSettings, load_settings
from slurm_nvl.health.verdict_file import bell_beside
from slurm_nvl.settings import settings_path

_FILE_POLL_SECONDS = 0.1
_REST_SECONDS = 0.05  # between looks, however many Xids or callers there are
_FAULTY_REST_SECONDS = 1.0  # a faulty node's looks also cost slurmctld
_SETTINGS_POLL_SECONDS = 1.0
_MOST_CALLERS = 64


class Watch:
    def __init__(self, settings: HealthSettings) -> None:
        self._settings = settings
        self._settings_stamp = _stamp(settings_path())
        self._tick: float | None = None
        self._said: dict[str, str] = {}

    def run(self) -> NoReturn:
        make_private_folder(self._settings.folder)
        if not try_lock(open_lock(self._settings.folder, "watch")):
            raise NvlError("another `nvl-hook watch` runs on this node.")
        bell = _listen(bell_beside(self._settings.verdict_file))
        for work in (self._follow_log, self._run_commands):
            threading.Thread(target=self._repeat, args=[work], daemon=True).start()
        self._repeat(lambda: self._serve(bell))

    def _repeat(self, work: Callable[[], None]) -> NoReturn:
        while True:
            try:
                work()
            except Exception as error:
                what = error if isinstance(error, NvlError | OSError) else f"{type(error).__name__}: {error}"
                log.say_if_new(self._settings, self._said, work.__name__, f"watch: {what}", loud=True)
                time.sleep(1)

    def _serve(self, bell: socket.socket) -> None:
        if self._reload():
            self._tick = None
        # By the wall clock, so that a rack's nodes see a fault together, and a job is disturbed once.
        tick, past = divmod(time.time(), self._settings.poll_seconds)
        if tick != self._tick:
            self._tick = tick
            Keeper(self._settings).check("poll")
        wait = min(self._settings.poll_seconds - past, _SETTINGS_POLL_SECONDS)
        if select.select([bell], [], [], wait)[0]:
            with contextlib.ExitStack() as callers:
                with contextlib.suppress(BlockingIOError):
                    for _ in range(_MOST_CALLERS):
                        callers.enter_context(bell.accept()[0])
                Keeper(self._settings).check("urgent")
            time.sleep(_REST_SECONDS)

    def _follow_log(self) -> None:
        path = self._settings.kernel_log
        for has_news in _changes(path):
            if path != self._settings.kernel_log:
                return
            if has_news:
                is_faulty = Keeper(self._settings).settle(Look(), "urgent", only_news=True)
                time.sleep(_FAULTY_REST_SECONDS if is_faulty else _REST_SECONDS)

    def _run_commands(self) -> None:
        keeper = Keeper(self._settings)
        keeper.run_commands(keeper.take_due_commands())
        time.sleep(min(self._settings.poll_seconds, 5))

    def _reload(self) -> bool:
        """Whether the settings have changed. A file with a mistake leaves the old ones in force."""
        before, self._settings_stamp = self._settings_stamp, _stamp(settings_path())
        if before == self._settings_stamp:
            return False
        self._settings = load_settings()
        return True


def _listen(path: str) -> socket.socket:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    bell = socket.socket(socket.AF_UNIX)
    bell.bind(path)
    os.chmod(path, 0o666)
    bell.listen(_MOST_CALLERS)
    bell.setblocking(False)
    return bell


def _changes(path: str) -> Iterator[bool]:
    """Whether the driver may have logged something, as soon as it may have, and at least once a second."""
    if stat.S_ISREG(os.stat(path).st_mode):
        before = None
        while True:
            now = _stamp(path)
            yield now != before
            before = now
            time.sleep(_FILE_POLL_SECONDS)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as ring:
        while True:
            select.select([ring], [], [], 1)
            yield sum(b"NVRM: " in record for record in kernel_log.records(ring.fileno())) > 0
            time.sleep(_REST_SECONDS)


def _stamp(path: str | None) -> tuple[int, int, int] | None:
    try:
        facts = os.stat(path or "")
    except OSError:
        return None
    return facts.st_ino, facts.st_size, facts.st_mtime_ns
