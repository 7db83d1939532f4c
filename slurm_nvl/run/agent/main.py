"""The agent's process: as a task, as a follower job's batch script, or in the run's own batch step."""

from __future__ import annotations

import resource
import socket
import time

from slurm_nvl.run.agent.host import AgentHost
from slurm_nvl.run.agent.loop import TICK_SECONDS, Agent
from slurm_nvl.run.folder import RunFolder


def main(arguments: list[str]) -> int:
    """`agent FOLDER REQUEUE_COUNT`"""
    host = AgentHost(RunFolder(arguments[0]), in_batch_step=False)
    if host.batch_step.requeue_count == int(arguments[1]):
        serve(host)
    return 0


def serve(host: AgentHost) -> int:
    """Serve until the run is over, and return the script's wait status."""
    only_one = socket.socket(socket.AF_UNIX)  # abstract, so it leaves no file and dies with us
    while not _bound(only_one, f"\0{host.name}"):
        if host.is_task:
            return 0
        time.sleep(TICK_SECONDS)  # a batch script that returned would end its job
    if soft := host.batch_step.open_files:
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(soft, hard), hard))
    host.catch_signals()
    agent = Agent(host)
    while (wait_status := agent.turn()) is None:
        host.wait(min(agent.pause(), TICK_SECONDS), agent.client.channel)  # nothing announces a new verdict
    host.fence.dismiss()
    return wait_status


def _bound(sock: socket.socket, name: str) -> bool:
    try:
        sock.bind(name)
    except OSError:
        return False
    return True
