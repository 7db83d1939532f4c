"""Becoming a run's supervisor: at its start, after another has gone, or when invited."""

from __future__ import annotations

import sys
from dataclasses import replace

from slurm_nvl.errors import NvlError
from slurm_nvl.model import hostlist
from slurm_nvl.model.events import Event
from slurm_nvl.model.jobs import Job
from slurm_nvl.model.racks import rack_of_node
from slurm_nvl.model.run_state import RunState, still_runs
from slurm_nvl.model.run_timing import Timing
from slurm_nvl.model.runspec import RunSpec
from slurm_nvl.model.tag import split_comment
from slurm_nvl.policy.placement import place
from slurm_nvl.policy.recovery import ladder
from slurm_nvl.policy.recovery.launches import Launches
from slurm_nvl.policy.recovery.turn import SupervisorState
from slurm_nvl.run.folder import Claim
from slurm_nvl.run.supervisor import election
from slurm_nvl.run.supervisor.election import RUN_OVER, NotSupervisorError
from slurm_nvl.run.supervisor.host import SupervisorHost
from slurm_nvl.run.supervisor.loop import Supervisor
from slurm_nvl.run.supervisor.server import Server
from slurm_nvl.run.supervisor.slurm_requests import end_other_jobs
from slurm_nvl.run.supervisor.state_store import StateStore
from slurm_nvl.slurm import het_jobs
from slurm_nvl.slurm.client import SlurmClient
from slurm_nvl.slurm.comments import change_tag
from slurm_nvl.slurm.errors import SlurmDownError, SlurmError

# Of slurm.conf, what the shims and the next supervisor need.
_SITE_SETTINGS = (
    *("JobFileAppend", "KillOnBadExit", "WaitTime", "MpiDefault", "PluginDir", "SchedulerParameters"),
    *("BOOT_TIME", "SLURM_VERSION"),
)


def start(host: SupervisorHost, requeue_count: int, occasion: str, epoch: int) -> Supervisor:
    """`occasion` is first, takeover or handover. Raises NotSupervisorError if it is not to be."""
    try:
        return _start(host, requeue_count, occasion, epoch)
    except SlurmDownError:
        # A node that cannot reach slurmctld may be the one that is cut off.
        raise NotSupervisorError from None
    except (OSError, NvlError) as error:
        if occasion == "first" or isinstance(error, SlurmError):
            raise
        # As a crash it would end the job, and the folder may well come back.
        print(f"nvl: {host.node} cannot take over: {error}", file=sys.stderr)
        raise NotSupervisorError from None


def _start(host: SupervisorHost, requeue_count: int, occasion: str, epoch: int) -> Supervisor:
    folder, slurm, node = host.folder, host.slurm, host.node
    batch_step, spec = folder.batch_step(), folder.spec()
    job, timing = batch_step.job, Timing.of(spec)
    if batch_step.requeue_count != requeue_count:
        raise NotSupervisorError(RUN_OVER)
    current = _of_this_start(folder.state_if_any(), requeue_count)
    has_failed = current is not None and node in current.failed
    if current and has_failed and current.phase == "ended":
        raise NotSupervisorError(RUN_OVER)
    claim = folder.newest_claim() if occasion == "takeover" else None
    if claim and claim.requeue_count == requeue_count and host.answers(claim, batch_step.key, timing.tick):
        raise NotSupervisorError
    components = het_jobs.components(slurm, [job])
    if not still_runs(components, job, requeue_count):
        end_other_jobs(slurm, job, requeue_count, current.followers if current else (), host.clock.time())
        raise NotSupervisorError(RUN_OVER)
    if has_failed or components[job].state == "SUSPENDED":  # a follower is not suspended with it
        raise NotSupervisorError

    own, release = slurm.nodes([node]).get(node), slurm.release()
    if (current := _of_this_start(folder.state_if_any(), requeue_count)) and node in current.failed:
        raise NotSupervisorError  # it was given up while it waited for slurmctld
    server = Server(host.clock, timing, host.wake)
    listener = host.listen(server, batch_step.key)
    if not folder.stake(Claim(epoch, requeue_count, node, own.address if own else node, listener.port)):
        raise NotSupervisorError
    saved = folder.state_if_any()  # the last supervisor can no longer change it
    store = StateStore(folder, batch_step.stderr, spec.settings.notify_command, saved)
    if run := _of_this_start(saved, requeue_count):
        told = [Event(host.clock.time(), job, "takeover", f"{node} takes over as supervisor", {"node": node})]
        events = told * (occasion == "takeover")
    else:
        run = _open(slurm, spec, components, job, saved)
        events = [_start_event(run, host.clock.time())]
    election.confirm(folder, server, epoch)
    if events:
        store.save(run, events)
    state = SupervisorState(
        run,
        node,
        epoch,
        folder.path,
        het_jobs.can_cancel_component(run.site),
        het_jobs.can_shrink_first_component(release),
        launches=Launches().welcome(() if run.members else run.in_service),
    )
    return Supervisor(host, spec, batch_step, state, store, server, listener)


def _of_this_start(saved: RunState | None, requeue_count: int) -> RunState | None:
    return saved if saved and saved.requeue_count == requeue_count else None


def _open(
    slurm: SlurmClient, spec: RunSpec, components: dict[int, Job], job: int, earlier: RunState | None
) -> RunState:
    if earlier:
        slurm.cancel(*map(str, earlier.followers))
    if spec.time_limit:
        slurm.set_time_limit(str(job), spec.time_limit)
        components = het_jobs.components(slurm, [job])
    for component in components.values():  # after a requeue, what was said of the old nodes is no longer true
        tag = split_comment(component.comment)[1]
        if tag and (tag.silent or tag.released):
            change_tag(slurm, component, silent=(), released=())
    rack_of, config = rack_of_node(slurm.racks()), slurm.config()
    in_order = sorted(components.values(), key=lambda component: component.het_offset)
    slices = [place(spec, component, rack_of) for component in in_order[spec.anchored :]]
    return replace(
        ladder.first_state(spec, components[job], slices, earlier),
        het_size=len(in_order) * (len(in_order) > 1),
        site={name: config.get(name, "") for name in _SITE_SETTINGS},
    )


def _start_event(run: RunState, now: float) -> Event:
    spares = [node for part in run.slices for node in part.spares]
    message = f"job {run.job} starts on {hostlist.compress(run.active)}; "
    message += f"spares {hostlist.compress(spares)}" if spares else "no spares"
    return Event(now, run.job, "start", message, {"slices": [part.summary() for part in run.slices]})
