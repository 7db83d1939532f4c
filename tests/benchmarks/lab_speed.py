"""What a lab costs: its start, its resets, and its idling. As root: python tests/benchmarks/lab_speed.py"""

import argparse
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "contrib"))

from lab import RELEASES, Lab, Settings, roots

IDLE_SECONDS = 5


def timed(action):
    began = time.monotonic()
    action()
    return time.monotonic() - began


def processes(lab):
    """The router's /proc is the host's, so each machine is asked for its own."""
    return [entry for node in ["head", *lab.nodes] for entry in lab.path("/proc", node).glob("[0-9]*")]


def cpu_seconds(lab):
    threads = (path for process in processes(lab) for path in process.glob("task/*/schedstat"))
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def megabytes(lab):
    lines = (line for process in processes(lab) for line in (process / "smaps_rollup").open())
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


def measure(settings):
    roots.layers(settings.release)
    lab = Lab(settings)
    start = timed(lab.start)
    try:
        before = cpu_seconds(lab)
        time.sleep(IDLE_SECONDS)
        idle = (cpu_seconds(lab) - before) / IDLE_SECONDS
        memory = megabytes(lab)
        reset = timed(lab.reset)
        lab.crash(lab.nodes[0])
        after_crash = timed(lab.reset)
    finally:
        lab.stop()
    print(
        f"{len(lab.nodes)} nodes: start {start:.1f} s, reset {reset:.1f} s, "
        f"after a crash {after_crash:.1f} s, idle {idle:.1%} of a core, {memory:.0f} MB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", choices=RELEASES, default=RELEASES[-1])
    release = parser.parse_args().release
    for rack_size in (6, 18):
        measure(Settings(racks=4, rack_size=rack_size, release=release))
