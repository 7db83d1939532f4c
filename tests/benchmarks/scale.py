"""A real slurmctld with 128 racks of 18 nodes, none of which has a slurmd (as root).

    PYTHONPATH=contrib python -m tests.benchmarks.scale [commands] [starts]

Nothing is launched: the running jobs are allocations (salloc --no-shell), and a job has started when
slurmctld says so.
"""

import json
import random
import statistics
import sys
import time
from collections import Counter

from lab import Lab, Settings, wait_for
from lab.config import FRAGMENTS
from lab.settings import NETWORK

JOBS = 2000
REPEATS = 5
SHIPPED_SCHEDULER = (FRAGMENTS / "10-scheduling.conf").read_text().splitlines()[-1]
LAB = Settings(
    racks=128,
    rack_size=18,
    start_nodes=False,
    slurm_conf=(SHIPPED_SCHEDULER, "MessageTimeout=900"),
    nvl_yaml="defrag: {min_run_seconds: 0, cancel_interactive: true, observe_only: true}",
)


def shell(lab, lines):
    return lab.run(["sh", "-e"], input="\n".join(lines), user="root", timeout=300).stdout


def keep_nodes_alive(lab):
    """slurmctld gives up on a node that it cannot reach, but waits for one that is only slow."""
    listener = "import signal, socket; s = socket.create_server(('', 6818), backlog=4096); signal.pause()"
    lab.run(["ip", "route", "add", "local", NETWORK, "dev", "lo"], user="root")
    lab.spawn(["python3", "-c", listener])
    lab.stop_controller("KILL")
    lab.start_controller()


def fill(lab):
    """Jobs of 1 to 8 nodes, with up to five nodes free in each rack; the rest of the jobs wait, held."""
    rng = random.Random(0)
    free = [node for nodes in lab.racks.values() for node in rng.sample(nodes, rng.randint(0, 5))]
    sizes = []
    for nodes in lab.racks.values():
        left = len(set(nodes) - set(free))
        while left:
            sizes.append(min(rng.choices([1, 2, 4, 8], [10, 4, 3, 1])[0], left))
            left -= sizes[-1]
    gaps = f"reservationname=gaps nodes={','.join(free)} users=ada starttime=now duration=60"
    lines = [f"scontrol create reservation {gaps}"]
    for size in sorted(sizes, reverse=True):
        tag = f"[nvl:1 preemptible checkpoint_interval={rng.randint(1, 20)}]" * (rng.random() < 0.9)
        lines.append(
            f"salloc -Q --no-shell --immediate=5 --exclusive -N{size} -t600 --comment='{tag}' || true"
        )
    shell(lab, [*lines, "scontrol delete reservationname=gaps"])
    running = len(shell(lab, ["squeue -h"]).splitlines())
    shapes = ["-N8", "-N16", "-N32 --segment=16", "-N64 --segment=16", "-N512 --segment=16"]
    submit = "sbatch --parsable --hold --exclusive -t60 -o /dev/null --wrap=true"
    waiting = shell(lab, [f"{submit} {rng.choice(shapes)}" for _ in range(JOBS - running)]).split()
    print(f"{running} jobs run, {len(waiting)} wait, {len(free)} nodes are free")
    return waiting


def report(lab, title, *argv):
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        lab.run(["nvl", *argv], user="root")
        times.append(time.perf_counter() - began)
    print(f"{title:42} median {statistics.median(times):.2f} s, slowest {max(times):.2f} s", flush=True)


def commands(lab):
    waiting = fill(lab)
    too_large = [
        row.split()[0] for row in shell(lab, ["squeue -h -o '%i %D'"]).splitlines() if row.endswith(" 512")
    ]
    lab.run(["nvl", "defrag", "run", "--once"], user="root")  # compiles the byte code
    report(lab, "defrag pass, all waiting jobs held", "defrag", "run", "--once")
    shell(lab, [f"scontrol release {','.join(too_large)}"])
    report(lab, "defrag pass, some short of free nodes", "defrag", "run", "--once")
    shell(lab, [f"scontrol release {','.join(waiting)}"])
    outcome = json.loads(lab.run(["nvl", "defrag", "plan", "--json"], user="root").stdout)
    proven = sum(plan["optimal"] for plan in outcome["plans"])
    verdicts = Counter(skip["verdict"] for skip in outcome["skipped"])
    print(f"{len(outcome['plans'])} plans, {proven} proven; skipped: {dict(verdicts)}")
    report(lab, "status", "status")
    report(lab, "metrics", "metrics")
    report(lab, "snapshot", "snapshot")
    report(lab, "why, first in the queue", "why", waiting[0])
    report(lab, "why, last in the queue", "why", waiting[-1])
    report(lab, "defrag pass, planning only", "defrag", "run", "--once")
    nodes = json.loads(lab.run(["nvl", "status", "--json"]).stdout)["nodes"]
    assert not nodes["drained"], "slurmctld gave up on the nodes, so these figures mean nothing"


def start_time(lab, argv, phase):
    lab.reset()
    time.sleep(3 + phase)  # a new slurmctld does not schedule at once
    began = time.perf_counter()
    job = lab.run([*argv, "--parsable", "-t60", "-o", "/dev/null", "--wrap=true"]).stdout.strip()
    states = ["squeue", "-h", f"--jobs={job}", "--format=%T"]
    wait_for(lambda: set(lab.run(states).stdout.split()) == {"RUNNING"}, "the job", every=0.05)
    return time.perf_counter() - began


def starts(lab):
    for slices in (8, 32, 128):
        nodes = f"--nodes={16 * slices}"
        for argv in (["nvl", "sbatch", nodes], ["sbatch", nodes, "--segment=16", "--exclusive"]):
            times = [start_time(lab, argv, phase) for phase in (0, 0.7, 1.4)]
            print(f"{' '.join(argv):48} {min(times):.2f} to {max(times):.2f} s", flush=True)


if __name__ == "__main__":
    with Lab(LAB) as cluster:
        keep_nodes_alive(cluster)
        for part in sys.argv[1:] or ["starts", "commands"]:
            cluster.reset()
            {"commands": commands, "starts": starts}[part](cluster)
