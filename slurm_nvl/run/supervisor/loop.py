"""The supervisor's loop: observe, step, act. It decides nothing itself; see policy.recovery."""

from __future__ import annotations

from dataclasses import replace

from slurm_nvl.errors import NvlError
from slurm_nvl.model.run_messages import AgentReport, AgentStatus
from slurm_nvl.model.runspec import RunSpec
from slurm_nvl.policy.recovery import actions
from slurm_nvl.policy.recovery.observations import Now, Observations, SlurmAnswer
from slurm_nvl.policy.recovery.step import step
from slurm_nvl.policy.recovery.turn import SupervisorState
from slurm_nvl.run.background import Task
from slurm_nvl.run.folder import BatchStep
from slurm_nvl.run.supervisor import election
from slurm_nvl.run.supervisor.host import SupervisorHost
from slurm_nvl.run.supervisor.listener import Listener
from slurm_nvl.run.supervisor.server import Server
from slurm_nvl.run.supervisor.slurm_requests import SlurmRequests
from slurm_nvl.run.supervisor.state_store import StateStore

_TRIAL_SECONDS = 30.0
_TURN_SECONDS = 0.25
_QUIET_TURN_SECONDS = 1.0  # the server wakes it sooner if anything is amiss


class Supervisor:
    def __init__(
        self,
        host: SupervisorHost,
        spec: RunSpec,
        batch_step: BatchStep,
        state: SupervisorState,
        store: StateStore,
        server: Server,
        listener: Listener,
    ) -> None:
        self.state = state
        self._host, self._spec, self._batch_step = host, spec, batch_step
        self._store, self._server, self._listener = store, server, listener
        self._requests = SlurmRequests(host.slurm, host.clock, host.folder, host.launcher)
        self._asking: Task[SlurmAnswer] | None = None
        self._trouble, self._next_trial = "", _TRIAL_SECONDS

    def turn(self) -> float:
        """Returns the longest that the next turn may wait. Raises NotSupervisorError in the end."""
        before = self.state
        seen, now = self._observe(), Now(self._host.clock.time(), self._server.now)
        self.state, todo = step(self._spec, before, seen, now)
        if trouble := self._save(todo):
            # Nothing of that step has been acted on, so it can be taken again, knowing more.
            self.state, todo = step(self._spec, before, replace(seen, folder_trouble=trouble), now)
            self._store.tell(
                [event for each in todo if isinstance(each, actions.Save) for event in each.events]
            )
        for action in todo:
            self._act(action)
        if self.state.run != before.run:
            return 0.0
        return (
            max(_QUIET_TURN_SECONDS, self._server.timing.heartbeat) if before.run.settled else _TURN_SECONDS
        )

    def confirm_election(self) -> None:
        election.confirm(self._host.folder, self._server, self.state.epoch)

    def _save(self, todo: list[actions.Action]) -> str:
        """Returns why the state that comes first in `todo` cannot be saved, if it cannot."""
        if not (todo and isinstance(todo[0], actions.Save)):
            return ""
        try:
            self.confirm_election()
            self._store.save(todo[0].run, todo[0].events)
            self._trouble = ""
        except OSError as error:
            self._trouble = f"cannot read {self._host.folder.path}: {error.strerror}."
        except NvlError as error:
            self._trouble = str(error)
        return self._trouble

    def _folder_trouble(self, is_deciding: bool) -> str:
        """Now and then the state is written again, which tries the folder and mends a damaged file."""
        if self._server.now >= self._next_trial or (is_deciding and self._trouble):
            self._next_trial = self._server.now + _TRIAL_SECONDS
            self._save([actions.Save(self.state.run, ())])
        return self._trouble or self._batch_step.local_because

    def _agents(self) -> dict[str, AgentStatus]:
        run = self.state.run
        agents = self._server.agents((*run.members, *run.in_service, run.batch_host))
        if not self._batch_step.local_because:
            return agents
        # No other node can find the run's folder, so none has an agent, and only Slurm can speak against it.
        well = AgentReport("", run.attempt, generation=run.generation, checked=self.state.check)
        return {
            node: agent if node == run.batch_host else AgentStatus(well, True)
            for node, agent in agents.items()
        }

    def _observe(self) -> Observations:
        host, answer = self._host, None
        if self._asking and self._asking.done:
            answer, self._asking = self._asking.result(), None
        is_deciding = isinstance(asked := self.state.asking, actions.ReadSlurm) and asked.confirms and answer
        return Observations(
            agents=self._agents(),
            requests=self._server.take_requests(),
            answer=answer,
            sruns=host.launcher.running(),
            progress=self._spec.watchdog_seconds and host.folder.signs_of_progress(self._batch_step),
            progress_stamp=host.folder.progress_stamp() if is_deciding else 0,
            one_world=bool(is_deciding) and host.folder.has_one_world(),
            folder_trouble=self._folder_trouble(bool(is_deciding)),
            file_limit=self._listener.file_limit,
            chance=host.chance(),
        )

    def _act(self, action: actions.Action) -> None:
        host, run = self._host, self.state.run
        match action:
            case actions.Publish():
                self._server.publish(action.orders, action.in_service)
            case actions.Reply():
                self._server.reply(action.request, action.answer)
            case actions.StartAgents():
                host.launcher.start_agents(action.srun, run, action.nodes)
            case actions.StopSruns():
                host.launcher.stop_sruns()
            case actions.SlurmRequest():
                self._asking = host.in_background(lambda: self._requests.answer(action, run))
            case actions.Exit():
                raise election.NotSupervisorError(election.RUN_OVER)
