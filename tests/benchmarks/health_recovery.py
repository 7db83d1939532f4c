"""From an Xid in the kernel log until the script runs again on a spare, with default settings. Needs root.

PYTHONPATH=contrib python -m tests.benchmarks.health_recovery [RELEASE]
"""

import sys
import time

from lab import Lab, Settings, wait_for

from tests.cluster.runs import Run


def main(release="26.05"):
    with Lab(Settings(racks=2, rack_size=18, release=release, hooks=True)) as lab:
        run = Run(lab, lab.mkdir(lab.home / "job"), "-N32", settings={})
        ranks = run.wait_until_running(timeout=60)
        for attempt, (rank, kind) in enumerate([(20, "lost"), (5, "xid"), (25, "fabric"), (9, "lost")], 1):
            victim = ranks[rank].node
            logged = time.time()
            lab.gpu_fault(victim, kind)
            wait_for(lambda count=attempt: len(run.starts()) > count, "the script")
            print(f"{release}, {kind}, rank {rank}: {run.starts()[attempt][2] - logged:.2f} s", flush=True)
            ranks = run.wait_until_running(attempt, without=[victim])


if __name__ == "__main__":
    main(*sys.argv[1:])
