"""How long `nvl defrag plan` takes on large fragmented clusters, from its start to its exit.

python -m tests.benchmarks.defrag_speed
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time

from slurm_nvl.model import hostlist

MIXES = {
    "small jobs": {1: 90, 2: 7, 4: 3},
    "mixed jobs": {1: 50, 2: 20, 3: 5, 4: 15, 6: 4, 8: 6},
}
# racks, jobs, slices of the blocked jobs, target in seconds
SIZES = [(128, 2_000, (2, 8), 1), (1_280, 20_000, (8, 32, 128), 10)]
SEEDS = range(3)


def fragmented(racks, jobs, slices, mix, seed):
    """2% of nodes down, about 15% free and scattered, 10% of jobs fixed, 5% of larger ones across two racks.

    Jobs that do not fit wait behind the blocked one, so that the snapshot holds `jobs` in all.
    """
    rng = random.Random(seed)
    names = {f"r{rack}": [f"r{rack}n{node:02}" for node in range(1, 19)] for rack in range(racks)}
    down = {node for nodes in names.values() for node in nodes if rng.random() < 0.02}
    idle = [[node for node in nodes if node not in down][rng.randint(0, 5) :] for nodes in names.values()]
    running = []
    for nodes in idle:
        while nodes:
            size = rng.choices(list(mix), mix.values())[0]
            taken = [nodes.pop() for _ in range(min(size, len(nodes)))]
            if size > 1 and rng.random() < 0.05:
                other = rng.choice(idle)
                taken += [other.pop() for _ in range(min(size, len(other)))]
            running.append(
                {
                    "id": len(running) + 1,
                    "nodes": hostlist.compress_sorted(taken),
                    "gpus": 4 * len(taken),
                    "preemptible": rng.random() < 0.9,
                    "seconds_since_checkpoint": rng.randrange(7200),
                    "restart_seconds": 120,
                }
            )
    pending = [{"id": 100_000, "slices": [16] * slices, "spares": 2}]
    pending += [
        {"id": 100_001 + n, "slices": rng.choice([[1], [4], [8], [16], [16] * 4]), "waits_for": "is held"}
        for n in range(jobs - len(running) - 1)
    ]
    return {
        "racks": {name: hostlist.compress(nodes) for name, nodes in names.items()},
        "unavailable": hostlist.compress_sorted(down),
        "running": running,
        "pending": pending,
    }


def timed_plan(snapshot):
    """The answer, the seconds and the peak megabytes of one `nvl defrag plan`."""
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file, tempfile.TemporaryFile() as output:
        json.dump(snapshot, file)
        file.flush()
        nvl = os.path.join(os.path.dirname(sys.executable), "nvl")
        began = time.perf_counter()
        process = subprocess.Popen([nvl, "defrag", "plan", "--json", "--snapshot", file.name], stdout=output)
        usage = os.wait4(process.pid, 0)[2]
        seconds = time.perf_counter() - began
        output.seek(0)
        return json.load(output), seconds, usage.ru_maxrss / 1024


def main():
    print("racks    jobs  mix         slices  victims  proven  slowest  target  memory")
    for racks, jobs, blocked, target in SIZES:
        for name, mix in MIXES.items():
            for slices in blocked:
                runs = [timed_plan(fragmented(racks, jobs, slices, mix, seed)) for seed in SEEDS]
                plans = [plan for answer, _, _ in runs for plan in answer["plans"]]
                impossible = sum(
                    s["verdict"] == "impossible" for answer, _, _ in runs for s in answer["skipped"]
                )
                print(
                    f"{racks:5} {jobs:7,}  {name}  {slices:6}"
                    f"  {max((len(plan['victims']) for plan in plans), default=0):7}"
                    f"  {sum(plan['optimal'] for plan in plans) + impossible} of {len(runs)}"
                    f"  {max(run[1] for run in runs):5.2f} s  {target:4} s"
                    f"  {max(run[2] for run in runs):3.0f} MB",
                    flush=True,
                )


if __name__ == "__main__":
    main()
