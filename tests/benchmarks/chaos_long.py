"""The chaos test at length: three runs on ten racks of six.

sudo python -m tests.benchmarks.chaos_long [--faults 200] [--seed 1] [--release 26.05]
"""

import argparse
import sys
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "contrib"))
from lab import RELEASES, Lab, Settings

from tests.cluster.chaos import Chaos


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--release", choices=RELEASES, default=RELEASES[-1])
    options = parser.parse_args()
    with Lab(Settings(racks=10, rack_size=6, cpu_nodes=2, release=options.release)) as lab:
        began = time.monotonic()
        chaos = Chaos(lab, Path("chaos"), options.seed, runs=3, slice_size=4, spares=2)
        try:
            while chaos.faults.total() < options.faults:
                chaos.round()
                print(f"{chaos.faults.total()} faults in {time.monotonic() - began:.0f} s", file=sys.stderr)
            chaos.finish()
        except BaseException:
            for run in chaos.runs:
                print(run.output[-3000:], Path(run.folder.log).read_text()[-1500:], sep="\n", file=sys.stderr)
            print(lab.run(["squeue"]).stdout, lab.run(["sinfo"]).stdout, file=sys.stderr)
            raise
        print(f"Every check held for {dict(chaos.faults)}")
        print(dict(Counter(event.kind for run in chaos.runs for event in run.events())))


if __name__ == "__main__":
    main()
