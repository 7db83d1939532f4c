"""Holds the planner against brute force on many seeded small clusters. It fails on the first difference.

python -m tests.benchmarks.defrag_exact [CLUSTERS]
"""

import sys
from collections import Counter

from tests.unit.defrag.brute_force import compare

if __name__ == "__main__":
    clusters = int(sys.argv[1]) if sys.argv[1:] else 5000
    verdicts = Counter(map(compare, range(clusters)))
    print(
        f"{clusters:,} clusters, no difference:",
        ", ".join(f"{n:,} {kind}" for kind, n in verdicts.most_common()),
    )
