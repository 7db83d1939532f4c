"""Moving a slice to another rack. A job cannot grow, so a follower job holds the new nodes."""

from __future__ import annotations

import contextlib
import shlex
import time
from dataclasses import replace

from slurm_nvl import runtime
from slurm_nvl.model import hostlist
from slurm_nvl.model.racks import rack_of_node
from slurm_nvl.model.run_state import RunState
from slurm_nvl.model.runspec import RunSpec
from slurm_nvl.model.tag import JobTag
from slurm_nvl.policy.recovery import decisions
from slurm_nvl.policy.recovery.decisions import Decision, News
from slurm_nvl.run.folder import RunFolder
from slurm_nvl.run.supervisor.view import View
from slurm_nvl.slurm import allocation, cluster
from slurm_nvl.slurm.errors import SlurmDownError, SlurmError

_DEADLINE_SLACK_SECONDS = 120  # a time limit is whole minutes


def follower_options(spec: RunSpec, state: RunState, folder: RunFolder, now: float) -> list[str]:
    plan = spec.plan
    tag = JobTag(1, plan.size, plan.spares, plan.min_spares, supervised=True, follows=state.job)
    own = [word for word in spec.slice_options if not word.startswith("--exclude=")]
    barred = [word.partition("=")[2] for word in spec.slice_options if word.startswith("--exclude=")]
    since = now - spec.settings.shun_seconds
    shunned = [
        node for node, cause in state.failed.items() if cause == "manual" or state.failed_at[node] > since
    ]
    # An agent on one of these could be taken for the one that was there before.
    shunned += [state.batch_host, *(node for node in state.members if node in state.failed)]
    options = [
        *own,
        f"--nodes={','.join(map(str, plan.component_sizes))}",
        f"--exclude={hostlist.compress_sorted([*hostlist.expand(','.join(barred)), *shunned])}",
        f"--job-name=nvl-follower-{state.job}",
        f"--comment={tag.attach('')}",
        f"--output={folder.log.replace('%', '%%')}",
        *("--open-mode=append", "--no-requeue", "--export=ALL", "--chdir=/"),
    ]
    if state.end_time:
        # The deadline removes a follower that still waits after its run's supervisor was killed.
        latest = state.end_time + spec.settings.move_wait_seconds + _DEADLINE_SLACK_SECONDS
        options += [
            f"--time={max(1, -int((now - state.end_time) // 60))}",
            f"--deadline=now+{latest - now:.0f}",
        ]
    if spec.signal and not spec.signals_batch_step:
        options.append(f"--signal={spec.signal}")
    return options


def advance(spec: RunSpec, state: RunState, folder: RunFolder, view: View) -> Decision | None:
    """Take the next step for a slice that has no rack, if one can be taken."""
    now = time.time()
    for index, part in enumerate(state.slices):
        if not part.moving_since:
            continue
        follower = view.components.get(part.job)
        try:
            if not part.job:
                return _submit(spec, state, index, folder, now)
            if follower and follower.state == "RUNNING":
                return _adopt(spec, state, index, follower)
        except SlurmDownError:
            return None
        except SlurmError as error:
            return decisions.give_up(spec, state, f"slice {index} cannot move ({error})")
        if follower and follower.state not in ("PENDING", "CONFIGURING"):
            return decisions.give_up(spec, state, f"follower job {part.job} ended before it could be used")
        if now - part.moving_since > spec.settings.move_wait_seconds:
            waited = f"{spec.settings.move_wait_seconds:g} s"
            return decisions.give_up(spec, state, f"no rack came free for slice {index} in {waited}")
    return None


def orphaned(state: RunState, view: View) -> list[str]:
    """The nodes in service whose component or follower someone has cancelled, or Slurm has ended."""
    return [
        node
        for part in state.slices
        if (holder := view.components.get(part.job)) is None or not holder.alive
        for node in part.nodes
    ]


def _submit(spec: RunSpec, state: RunState, index: int, folder: RunFolder, now: float) -> Decision:
    # The follower's script is an agent: it reports at once, and ends the follower when the run is over.
    agent = shlex.join([*runtime.command(), "agent", folder.path, str(state.incarnation)])
    options = [*follower_options(spec, state, folder, now), *allocation.ownership_options(state.job)]
    job = allocation.submit(options, f"#!/bin/sh\nexec {agent}\n")
    part = state.slices[index]
    state = decisions.with_slice(
        replace(state, followers=(*state.followers, job)), index, replace(part, job=job)
    )
    message = f"slice {index} leaves rack {part.rack}; follower job {job} waits for another"
    return Decision(state, [News("move", message, {"slice": index, "rack": part.rack, "follower": job})])


def _adopt(spec: RunSpec, state: RunState, index: int, follower: allocation.Component) -> Decision:
    part = decisions.place(spec, follower, rack_of_node(cluster.racks()))
    if state.end_time and follower.end_time > state.end_time:
        with contextlib.suppress(SlurmError):  # its agents end it with the run in any case
            allocation.set_end_time(follower.job, state.end_time)
    message = f"slice {index} is now in rack {part.rack}, on {hostlist.compress(part.active)}"
    return Decision(
        decisions.move_in(state, index, part),
        [News("moved", message, {"slice": index, "follower": follower.job, **part.summary()})],
    )
