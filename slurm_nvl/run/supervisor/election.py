"""Becoming the supervisor, and ceasing to be it. There is never more than one."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from slurm_nvl.model.run_messages import heartbeat_seconds
from slurm_nvl.run.agent.election import STOOD_DOWN
from slurm_nvl.run.folder import Claim, Context, RunFolder
from slurm_nvl.run.supervisor.server import Hub
from slurm_nvl.run.wire import ask
from slurm_nvl.slurm import allocation


def incumbent_answers(folder: RunFolder, context: Context, patience: float) -> bool:
    claim = folder.newest_claim()
    if claim is None or claim.incarnation != context.incarnation:
        return False
    try:
        ask(claim.address, context.key, {"ping": True}, heartbeat_seconds(patience))
    except OSError:
        return False
    return True


class Title:
    def __init__(self, folder: RunFolder, hub: Hub, epoch: int) -> None:
        self.epoch = epoch
        self._folder = folder
        self._hub = hub
        self._on_loss: Callable[[], None] = lambda: None

    def take(self, incarnation: int, node: str) -> bool:
        return self._folder.stake(
            Claim(self.epoch, incarnation, node, allocation.address_of(node), self._hub.port)
        )

    def guard(self, patience: float, on_loss: Callable[[], None]) -> None:
        """From now on, end this process as soon as another holds the title."""
        self._on_loss = on_loss

        def watch() -> NoReturn:
            while True:
                with contextlib.suppress(OSError):
                    self.confirm()
                time.sleep(heartbeat_seconds(patience) / 2)

        threading.Thread(target=watch, daemon=True).start()

    def confirm(self) -> None:
        """Returns only if this is still the supervisor."""
        asked = self._hub.now
        if self._folder.newest_epoch() != self.epoch:
            self._on_loss()
            os._exit(STOOD_DOWN)  # the other thread may be in the middle of a decision that is no longer ours
        self._hub.confirm_title(asked)
