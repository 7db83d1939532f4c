"""Seeded faults against several runs at once, with the promises checked after each round."""

import random
from collections import Counter

from lab import wait_for

from tests.cluster.runs import Run, drain, living_ranks, rack_of

SETTINGS = {"patience_seconds": 3, "poll_seconds": 1, "shun_seconds": 1}
ANCHORED = {"anchor_partition": "cpu"}
# How each run recovers, and whether it has an anchor.
STYLES = [("hot", True), ("restart", False), ("restart", True)]
KINDS = {"crash": 6, "GPU fault": 6, "partition": 4, "rack loss": 1, "slurmctld restart": 1}


class Chaos:
    def __init__(self, lab, folder, seed, runs, slice_size, spares):
        self.lab = lab
        self.size = slice_size
        self.faults = Counter()
        self._random = random.Random(seed)
        self._deck = []
        self._broken = {}
        shape = [f"-N{2 * slice_size}", f"--slice-size={slice_size}", f"--spares={spares}"]
        self.runs = [
            Run(
                lab,
                lab.mkdir(folder / f"run{number}"),
                *(*shape, f"--recovery={recovery}", "--max-recoveries=1000"),
                settings=SETTINGS,
                submit_settings=ANCHORED if anchored else None,
            )
            for number, (recovery, anchored) in enumerate(STYLES[:runs])
        ]
        for run in self.runs:
            run.wait_until_running()

    def round(self):
        """One fault for each run, all at once."""
        before = {run: run.ranks() for run in self.runs}
        kinds = [self._strike(run) for run in self.runs]
        if "slurmctld restart" in kinds:
            self.lab.stop_controller()
            self.lab.start_controller()
        wait_for(self._all_recovered, f"recovery from {kinds} on {self._broken}", timeout=60)
        for run, ranks in before.items():
            if run.state.attempt == ranks[0].attempt:
                assert {rank for rank in ranks if rank.node in run.state.members} <= set(run.ranks())
        self._mend()

    def finish(self):
        for run in self.runs:
            assert run.finish()[1] == "0:0"
        self.runs[0].wait_until_nothing_is_left(timeout=30)

        def empty():
            self._mend()
            return not self.lab.run(["squeue", "-h"]).stdout and not self.lab.run(["squeue", "-hs"]).stdout

        wait_for(empty, "no job and no step to be left", every=1)

    def _strike(self, run):
        if not self._deck:
            self._deck = list(Counter(KINDS).elements())
            self._random.shuffle(self._deck)
        kind = self._deck.pop()
        part = self._random.choice(run.state.slices)
        nodes = [self._random.choice(part.nodes)]
        if kind == "rack loss":
            # Slurm itself requeues a job whose first component is lost whole; an anchor is the remedy.
            racks = [other.rack for other in run.state.slices if other.rack not in self._first_racks()]
            kind, nodes = (kind, self.lab.racks[racks[0]]) if racks else ("crash", nodes)
        nodes = [] if kind == "slurmctld restart" else [node for node in nodes if node not in self._broken]
        if nodes:
            drain(self.lab, ",".join(nodes), "chaos")  # keeps followers off them; it tells a run nothing
        for node in nodes:
            {"GPU fault": self.lab.gpu_fault, "partition": self.lab.cut}.get(kind, self.lab.crash)(node)
            self._broken[node] = kind
        self.faults[kind] += bool(nodes) or kind == "slurmctld restart"
        return kind

    def _first_racks(self):
        return {rack_of(run.state.batch_host) for run in self.runs}

    def _all_recovered(self):
        everyone = living_ranks(self.lab)
        done = True
        for run in self.runs:
            ranks, state = everyone.get(run.job, []), run.state
            run.assert_no_double(ranks)
            assert state.phase != "ended", f"job {run.job} has ended"
            owners = [(number, node, state.attempt) for number, node in enumerate(state.members)]
            if (
                not state.settled
                or self._broken.keys() & set(state.in_service)
                or [(rank.number, rank.node, rank.attempt) for rank in ranks] != owners
                or run.folder.newest_claim().node != state.members[0]
            ):
                done = False
                continue
            for first in range(0, len(ranks), self.size):
                assert len({rack_of(rank.node) for rank in ranks[first : first + self.size]}) == 1
        return done

    def _mend(self):
        """Do an admin's work: reboot and resume what has crashed, or what no job holds any more."""
        lab, held = self.lab, self.runs[0].held()
        for node in [node for node, kind in self._broken.items() if kind == "partition" and node in held]:
            lab.heal(node)
            self._broken[node] = "healed"
        states = lab.node_states()
        stuck = {node for node, state in states.items() if state.startswith(("comp", "drain", "down"))}
        crashed = {node for node, kind in self._broken.items() if kind in ("crash", "rack loss")}
        crashed = {node for node in crashed if rack_of(node) not in self._first_racks()}
        if nodes := sorted((self._broken.keys() | stuck) - held | crashed):
            update = ["scontrol", "update", f"nodename={','.join(nodes)}"]
            for node in nodes:
                lab.crash(node)
            lab.run([*update, "state=down", "reason=repair"], user="root")
            for node in nodes:
                lab.boot(node)
                if node in lab.settings.gpu_node_names:
                    lab.repair(node)
                self._broken.pop(node, None)
            lab.run([*update, "state=resume"], user="root")
