"""What a plain job survives, a run survives with its default settings, and with no restart."""

import time

import pytest
from lab import wait_for

from tests.cluster.runs import Run, pids_of_role

# Every rank exchanges a byte with rank 0 in each step, so none can finish unless all are alive.
TALK = """
import os, socket, sys, time
rank, size = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])
if rank == 0:
    server = socket.create_server(("", 7000))
    peers = [server.accept()[0] for _ in range(size - 1)]
    while True:
        word = b"." if not os.path.exists("stop") else b"!"
        for peer in peers:
            peer.sendall(word)
        assert all(peer.recv(1) == word for peer in peers)
        print(file=open("steps", "a"))
        if word == b"!":
            break
        time.sleep(0.2)
else:
    while (peer := socket.socket()).connect_ex((sys.argv[1], 7000)):
        time.sleep(0.1)
    word = b""
    while word != b"!":
        assert (word := peer.recv(1))
        peer.sendall(word)
"""
SCRIPT = """#!/bin/bash
scontrol show hostnames "$SLURM_JOB_NODELIST" >> nodes
srun python3 talk.py "$(head -1 nodes)" && exit 3
"""
SHAPE = ("-N4", "--slice-size=2", "--spares=1")


@pytest.mark.slurm("26.05")  # slow, and none of it differs by release
def test_a_run_rides_out_what_a_plain_job_does(cluster, workdir):
    plain, *others = folders = [cluster.mkdir(workdir / name) for name in ("plain", "restart", "hot")]
    for folder in folders:
        cluster.write(folder / "talk.py", TALK)
    runs = [Run(cluster, at, *SHAPE, f"--recovery={at.name}", text=SCRIPT, settings={}) for at in others]
    submit = ["sbatch", "--parsable", "-N4", "--segment=2", "--exclusive"]
    job = cluster.run(submit, input=SCRIPT, cwd=plain).stdout.strip()

    def steps():
        return [(at / "steps").stat().st_size if (at / "steps").exists() else 0 for at in folders]

    def wait_for_steps():
        before = steps()
        wait_for(lambda: all(new > old + 2 for old, new in zip(before, steps(), strict=True)), "steps", 90)

    def cut(nodes, seconds):
        for node in nodes:
            cluster.cut(node)
        time.sleep(seconds)  # the disturbance itself
        for node in nodes:
            cluster.heal(node)
        wait_for_steps()

    wait_for_steps()
    nodes = [(folder / "nodes").read_text().split() for folder in folders]
    cut([each[2] for each in nodes] + [run.state.slices[0].spares[0] for run in runs], 15)
    cut([each[0] for each in nodes], 10)
    for run in runs:
        wait_for(lambda run=run: run.folder.newest_claim().node == run.state.members[0], "the handover")
    supervisors = pids_of_role(cluster, "supervisor")
    for name, seconds in (("STOP", 10), ("CONT", 0)):
        for node, pid in supervisors:
            cluster.run(["kill", f"-{name}", pid], node, check=False)
        time.sleep(seconds)
    wait_for_steps()
    cut([*cluster.nodes, "head"], 24)

    for folder in folders:
        (folder / "stop").touch()
    wait_for(lambda: "ExitCode=3:0" in cluster.run(["scontrol", "show", "job", job]).stdout, "the plain job")
    for run, first_nodes in zip(runs, nodes[1:], strict=True):
        assert run.wait_until_ended()[1] == "3:0"
        assert [event.message for event in run.events("fault") + run.events("restart")] == []
        assert (run.workdir / "nodes").read_text().split() == first_nodes == list(run.state.members)
        assert len(run.state.in_service) == 6
