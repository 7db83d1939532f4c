"""Defrag beside Slurm's own preemption, on the same fragmented states of a real cluster (as root).

    PYTHONPATH=contrib python -m tests.benchmarks.defrag_quality [STATES]

Every job is preemptible, and the blocked one is `-N32 --segment=16` for both. Only the jobs' ages are
simulated: each has a seeded checkpoint stamp, and defrag is told that they started two hours earlier.
"""

import random
import statistics
import sys
import time
from dataclasses import replace

from lab import Lab, Settings, wait_for

from slurm_nvl.model.racks import Rack
from slurm_nvl.model.snapshot import PendingJob, RunningJob, Snapshot
from slurm_nvl.policy.defrag.planner import plan

RESTART_SECONDS = 120
LAB = Settings(
    racks=6,
    rack_size=18,
    slurm_conf=(
        "PreemptType=preempt/partition_prio",
        "PreemptMode=REQUEUE",
        "PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF",
    ),
)
DEFRAG = """
from slurm_nvl.admin.defrag import Defrag
from slurm_nvl.admin.settings import load_defrag_settings
from slurm_nvl.clock import SYSTEM_CLOCK
from slurm_nvl.slurm.command_client import CommandClient

class Aged(CommandClient):
    def jobs(self, *arguments, **options):
        jobs = super().jobs(*arguments, **options)
        return [job._replace(start_time=job.start_time - 7200 * bool(job.nodes)) for job in jobs]

Defrag(Aged(), SYSTEM_CLOCK, load_defrag_settings, print, print, once=True).run_alone()
"""


def fragmented(seed):
    """Jobs of 1 to 8 nodes that saved up to an hour ago. 32 or more nodes are free, but no rack has 16."""
    rng = random.Random(seed)
    while True:
        jobs = []
        for nodes in LAB.rack_nodes.values():
            busy = rng.sample(nodes, rng.randint(5, 16))
            while busy:
                size = rng.choices([1, 2, 4, 8], [4, 3, 2, 1])[0]
                taken, busy = tuple(busy[:size]), busy[size:]
                jobs.append(
                    RunningJob(len(jobs), taken, 4 * len(taken), True, rng.randrange(3600), RESTART_SECONDS)
                )
        if sum(len(job.nodes) for job in jobs) <= len(LAB.nodes) - 32:
            return jobs


def start(lab, jobs):
    """Slurm's id of each. They are placed by reservations, since --nodelist would tie them for good."""
    lines, undo = [], []
    for job in jobs:
        name, stamp = f"place{job.id}", int(time.time() - job.seconds_since_checkpoint)
        lines += [
            f"scontrol create reservation reservationname={name} nodes={','.join(job.nodes)}"
            " users=root starttime=now duration=600 >/dev/null",
            f"sbatch --parsable -N{len(job.nodes)} --exclusive -t300 --reservation={name} -o /dev/null"
            f" --comment='[nvl:1 preemptible checkpointed={stamp}]' --wrap='exec sleep 3000'",
        ]
    ids = shell(lab, lines).split()
    wait_for(lambda: len(squeue(lab, "--states=running")) == len(jobs), "the jobs")
    for job, slurm_id in zip(jobs, ids, strict=True):
        undo += [
            f"scontrol update jobid={slurm_id} reservation=",
            f"scontrol delete reservationname=place{job.id}",
        ]
    shell(lab, undo)
    return dict(zip(ids, jobs, strict=True))


def shell(lab, lines):
    return lab.run(["sh", "-e"], input="\n".join(lines), user="root").stdout


def squeue(lab, *options):
    rows = lab.run(["squeue", "-h", "--Format=JobId,RestartCnt", *options], user="root").stdout
    return dict(map(str.split, rows.splitlines()))


def contest(lab, jobs, with_defrag):
    """The victims, and the seconds from submission to start; None if defrag found no plan."""
    lab.reset()
    by_id = start(lab, jobs)
    partition = "gpu" if with_defrag else "urgent"
    began = time.time()
    options = ["-N32", "--segment=16", "--exclusive", "-t60", "-p", partition, "-o", "/dev/null"]
    blocked = lab.run(["sbatch", "--parsable", *options, "--wrap=exec sleep 3000"]).stdout.strip()
    if with_defrag and not lab.run(["python3", "-c", DEFRAG], user="root").stdout:
        return None
    wait_for(lambda: blocked in squeue(lab, "--states=running"), "the blocked job", timeout=180)
    seconds = time.time() - began
    return [by_id[job] for job, restarts in squeue(lab).items() if restarts != "0"], seconds


def cost_with_spares(jobs):
    racks = tuple(Rack(name, tuple(nodes)) for name, nodes in LAB.rack_nodes.items())
    state = Snapshot(racks, running=tuple(jobs))
    return plan(replace(state, pending=(PendingJob(999, (16, 16), spares=2),))).plans[0].cost_gpu_hours


def main(states):
    results = []
    with Lab(LAB) as lab:
        for seed in range(states):
            jobs = fragmented(seed)
            ours = contest(lab, jobs, with_defrag=True)
            if ours is None:
                print(f"state {seed}: defrag found no plan", flush=True)
                continue
            pair = ours, contest(lab, jobs, with_defrag=False)
            results.append((*pair, cost_with_spares(jobs)))
            sides = [
                f"{len(v)} jobs, {sum(j.cost_gpu_hours for j in v):.1f} GPU-hours, {s:.1f} s" for v, s in pair
            ]
            print(f"state {seed}: defrag {sides[0]}; Slurm {sides[1]}", flush=True)
    print(f"\n{len(results)} states    jobs  nodes  GPU-hours  median start")
    for side, name in enumerate(["defrag", "Slurm"]):
        victims = [victim for result in results for victim in result[side][0]]
        print(
            f"{name:10} {len(victims):6} {sum(len(victim.nodes) for victim in victims):6}"
            f" {sum(victim.cost_gpu_hours for victim in victims):10.1f}"
            f" {statistics.median(result[side][1] for result in results):11.1f} s"
        )
    print(f"planned with 2 spares a slice, and not run: {sum(result[2] for result in results):.1f} GPU-hours")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
