"""An agent's part in making sure that a run always has a supervisor."""

from __future__ import annotations

import itertools
import os
import subprocess

from slurm_nvl import runtime
from slurm_nvl.model.run_state import RunState
from slurm_nvl.run.agent.client import Uplink
from slurm_nvl.run.environment import client_environment
from slurm_nvl.run.folder import Context, RunFolder
from slurm_nvl.run.processes import signals_blocked

# A supervisor's exit codes. Any other is a crash.
STOOD_DOWN = 0
RUN_OVER = 3

_TURN_SECONDS = 1.0  # between one candidate and the next
_MOST_CRASHES = 3
_FAILED = 1 << 8


def line_of_succession(state: RunState, incumbent: str) -> list[str]:
    """Who stands for supervisor, in order: one rack after another, since a whole rack may be lost."""
    by_turn = itertools.zip_longest(*(part.nodes for part in state.slices))
    return [node for node in itertools.chain.from_iterable(by_turn) if node and node != incumbent]


class Candidacy:
    def __init__(self, folder: RunFolder, context: Context, node: str, uplink: Uplink, first: bool) -> None:
        self._folder = folder
        self._context = context
        self._node = node
        self._uplink = uplink
        self._child: subprocess.Popen[bytes] | None = None
        self._crashes = 0
        self._invited = False
        self._place: int | None = None
        if first:
            self._stand("first")

    @property
    def supervising(self) -> bool:
        return self._child is not None

    def review(self, invited: bool) -> int | None:
        """Start a supervisor if it is our turn. Returns a wait status once the run is known to be over."""
        if self._child:
            return self._review_child(self._child)
        if invited and not self._invited:
            self._stand("handover")
        self._invited = invited
        if self._uplink.leaderless_for < 0:
            self._place = None
            return None
        if self._place is None:
            state = self._folder.state_if_any()
            line = line_of_succession(state, self._uplink.claim.node) if state and self._uplink.claim else []
            self._place = line.index(self._node) if self._node in line else len(line)
        if self._uplink.leaderless_for >= self._place * _TURN_SECONDS:
            self._stand("takeover")
        return None

    def final_status(self, otherwise: int) -> int:
        """The run's own wait status, if it has one: a late batch step would overwrite the job's exit code."""
        state = self._folder.state_if_any()
        return state.wait_status if state and state.wait_status is not None else int(otherwise)

    def _review_child(self, child: subprocess.Popen[bytes]) -> int | None:
        code = child.poll()
        if code is None:
            return None
        self._child = None
        self._uplink.hope()
        if code == RUN_OVER:
            return self.final_status(_FAILED)
        if code != STOOD_DOWN:
            self._crashes += code > 0  # one that was killed is not to blame
            if self._crashes >= _MOST_CRASHES:
                message = f"the supervisor keeps failing on {self._node}; see {self._folder.log}."
                self._folder.record(self._context, "note", message)
                return _FAILED
            self._stand("takeover")
        return None

    def _stand(self, occasion: str) -> None:
        after = self._folder.newest_epoch()
        arguments = [self._folder.path, str(self._context.incarnation), self._node, occasion, str(after)]
        with open(self._folder.log, "ab") as log, signals_blocked():
            self._child = subprocess.Popen(
                [*runtime.command(), "supervisor", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=os.sep,
                env=client_environment(self._context.environment),
                start_new_session=True,
            )
