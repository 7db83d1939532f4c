"""Giving back what a run no longer needs, and telling the admin's side about failed nodes."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Container
from dataclasses import dataclass, replace

from slurm_nvl.model import hostlist
from slurm_nvl.model.run_state import RunState
from slurm_nvl.model.tag import JobTag, split_comment
from slurm_nvl.policy.recovery.decisions import News
from slurm_nvl.run.supervisor.view import View
from slurm_nvl.slurm import allocation
from slurm_nvl.slurm.allocation import Component
from slurm_nvl.slurm.errors import SlurmDownError, SlurmError

# When any node of a het job goes DOWN, Slurm requeues each component that has only one.
_FEWEST_NODES = 2
_RETRY_SECONDS = 5.0


@dataclass(frozen=True)
class Surplus:
    """What one component holds beyond the run's needs."""

    component: Component
    nodes: tuple[str, ...]
    sheddable: tuple[str, ...]  # all of its nodes, if the component can go as a whole


def surplus(state: RunState, component: Component, busy: Container[str]) -> Surplus:
    """`busy` are out of service but cannot go yet: they have ranks to give up, or the supervisor."""
    needed = {node for part in state.slices if part.job == component.job for node in part.nodes}
    needed -= state.failed.keys()
    nodes = tuple(node for node in component.nodes if node not in needed and node not in busy)
    can_go = component.job != state.job and allocation.can_cancel_alone(component, state.site)
    if can_go and len(nodes) == len(component.nodes):
        return Surplus(component, nodes, nodes)
    # The batch host must stay; where others must, let it be healthy ones, which keep the job alive.
    others = sorted((node for node in nodes if node != component.batch_host), key=state.failed.__contains__)
    fewest = _FEWEST_NODES if needed or component.job == state.job else 1
    short = max(0, fewest - (len(component.nodes) - len(others)))
    return Surplus(component, nodes, tuple(others[short:]))


def reported(tag: JobTag, state: RunState, component: Component, busy: Container[str]) -> JobTag:
    """The tag, with the component's failed nodes."""
    failed = {node: cause for node, cause in state.failed.items() if node in component.nodes}
    silent = [node for node, cause in failed.items() if cause == "silent"]
    released = [n for n in failed if n not in silent and n not in busy and n != component.batch_host]
    return replace(tag, silent=_joined(tag.silent, silent), released=_joined(tag.released, released))


def _joined(old: tuple[str, ...], new: list[str]) -> tuple[str, ...]:
    return tuple(sorted({*old, *new}, key=hostlist.natural_key))


class Tidier:
    def __init__(self, view: View, anchored: bool, tell: Callable[[News], None]) -> None:
        self._view = view
        self._anchored = anchored
        self._tell = tell
        self._done: object = None
        self._not_before = 0.0
        self._held: set[str] = set()  # said to stay held

    def review(self, state: RunState, busy: frozenset[str]) -> None:
        waiting = [part.job for part in self._view.components.values() if part.waits_alone]
        wish = (state.failed, state.in_service, busy, waiting)
        if not state.failed or wish == self._done or time.monotonic() < self._not_before:
            return
        self._not_before = time.monotonic() + _RETRY_SECONDS
        if not self._view.look(state):
            return
        awaited = {part.job for part in state.slices if part.moving_since}
        try:
            for component in self._view.components.values():
                is_anchor = self._anchored and component.job == state.job
                if component.waits_alone:
                    with contextlib.suppress(SlurmError):
                        allocation.park(component)
                elif component.alive and component.job not in awaited and not is_anchor:
                    self._report(state, component, busy)
                    self._shed(surplus(state, component, busy))
        except SlurmDownError:
            return
        self._done, self._not_before = wish, 0.0

    def forget_reports(self) -> None:
        """After a requeue, what was said of the old nodes is no longer true."""
        for component in self._view.components.values():
            tag = split_comment(component.comment)[1]
            if tag and (tag.silent or tag.released):
                allocation.set_comment(
                    component, replace(tag, silent=(), released=()).attach(component.comment)
                )

    def _report(self, state: RunState, component: Component, busy: Container[str]) -> None:
        tag = split_comment(component.comment)[1]
        if tag and (new := reported(tag, state, component, busy)) != tag:
            try:
                allocation.set_comment(component, new.attach(component.comment))
            except SlurmDownError:
                raise
            except SlurmError as error:
                self._tell(News("note", f"cannot report failed nodes in the job's comment: {error}"))

    def _shed(self, extra: Surplus) -> None:
        component, shed, excuse = (
            extra.component,
            extra.sheddable,
            "Slurm does not let its owner give it back",
        )
        try:
            if len(shed) == len(component.nodes):
                allocation.cancel([component.job])
            elif shed and allocation.can_shrink(component):
                if len(component.nodes) - len(shed) < _FEWEST_NODES:
                    allocation.allow_requeue(component)
                allocation.shrink(component, (node for node in component.nodes if node not in shed))
            else:
                shed = ()
        except SlurmDownError:
            raise
        except SlurmError as error:
            shed, excuse = (), str(error)
        if shed:
            self._tell(News("release", f"released {hostlist.compress_sorted(shed)}", {"nodes": list(shed)}))
        if held := set(extra.nodes) - set(shed) - self._held:
            self._held |= held
            self._tell(News("note", f"the job still holds {hostlist.compress_sorted(held)}: {excuse}"))
