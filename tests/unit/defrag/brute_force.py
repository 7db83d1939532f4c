"""Seeded small clusters, and the planner's rules restated as an exhaustive search with none of its code."""

import itertools
import random
from collections import Counter

import pytest

from slurm_nvl.model.racks import Rack
from slurm_nvl.model.snapshot import PendingJob, RunningJob, Snapshot
from slurm_nvl.policy.defrag.plan import Limits
from slurm_nvl.policy.defrag.planner import plan


def small_cluster(seed):
    """A cluster in which enough nodes are free for the one pending job, but not in the right racks."""
    rng = random.Random(seed)
    while True:
        snapshot = _draw(rng)
        job, free = snapshot.pending[0], _free(snapshot, ())
        usable = [len(set(rack.nodes) & free - job.excluded) for rack in snapshot.racks]
        fits = any(
            all(usable[rack] >= _least(job, slices) for rack, slices in layout.items())
            for layout in _layouts(snapshot)
        )
        if sum(usable) >= job.least_nodes and not fits and len(snapshot.running) <= 10:
            return snapshot


def _draw(rng):
    size = rng.choice([4, 6, 8, 18])
    racks = [Rack(f"r{r}", tuple(f"r{r}n{n}" for n in range(size))) for r in range(rng.randint(3, 7))]
    everything = [node for rack in racks for node in rack.nodes]
    idle = [rng.sample(rack.nodes, size) for rack in racks]
    running = []
    for job_id in range(1, rng.randint(len(racks), 11)):
        homes = [idle[job_id % len(racks)], *rng.sample(idle, rng.choice([0, 0, 0, 1, 2]))]
        parts = [[home.pop() for _ in range(min(len(home), rng.randint(1, size // 2)))] for home in homes]
        if running and rng.random() < 0.08:
            parts = [running[-1].nodes[:1]]  # shares a node
        if nodes := tuple(node for part in parts for node in part):
            running.append(
                RunningJob(
                    job_id,
                    nodes,
                    gpus=4 * len(nodes),
                    preemptible=rng.random() < 0.85,
                    seconds_since_checkpoint=rng.choice([0, 600, rng.randrange(7200), rng.randrange(7200)]),
                    restart_seconds=rng.choice([0, 120]),
                    priority=int(rng.random() < 0.05),
                    slices=tuple(len(part) for part in parts if part) if rng.random() < 0.3 else (),
                )
            )
    slice_size = rng.choice([size, size - 1, size - 2, size - 2, size // 2])
    slices = [slice_size] * rng.randint(1, 3) + ([rng.randint(2, size - 1)] if rng.random() < 0.15 else [])
    spares = rng.randint(0, 2)
    job = PendingJob(
        99,
        tuple(slices),
        spares,
        min_spares=rng.choice([0, 0, 0, min(spares, 1)]),
        excluded=frozenset(rng.sample(everything, rng.choice([0, 0, 0, 2]))),
    )
    down = frozenset(rng.sample(everything, rng.randint(0, 3)))
    return Snapshot(tuple(racks), down, tuple(running), (job,))


def _free(snapshot, victims):
    busy = {node for job in snapshot.running if job not in victims for node in job.nodes}
    return {node for rack in snapshot.racks for node in rack.nodes} - busy - snapshot.unavailable


def _layouts(snapshot):
    """Every way to give each slice a rack."""
    slices, seen = snapshot.pending[0].slices, set()
    for racks in itertools.product(range(len(snapshot.racks)), repeat=len(slices)):
        pairs = tuple(sorted(zip(racks, slices, strict=True)))
        if pairs not in seen:
            seen.add(pairs)
            yield {rack: [size for home, size in pairs if home == rack] for rack in racks}


def _least(job, slices):
    return sum(slices) + (len(slices) - 1) * job.spares + job.min_spares


def _pieces(snapshot, victim):
    in_one_rack = any(set(victim.nodes) <= set(rack.nodes) for rack in snapshot.racks)
    return victim.slices or ([len(victim.nodes)] if in_one_rack else [1] * len(victim.nodes))


def _packs(pieces, gaps):
    if not pieces or pieces[0] == 1:
        return len(pieces) <= sum(gaps)
    return any(
        _packs(pieces[1:], [*gaps[:at], gap - pieces[0], *gaps[at + 1 :]])
        for gap, at in {gap: at for at, gap in enumerate(gaps)}.items()
        if gap >= pieces[0]
    )


def least_cost(snapshot, all_spares):
    """The cost of the cheapest plan, or None. Tries every set of victims with every layout."""
    job = snapshot.pending[0]
    racks = [set(rack.nodes) for rack in snapshot.racks]
    movable = [
        victim for victim in snapshot.running if victim.preemptible and victim.priority <= job.priority
    ]
    clearable = _free(snapshot, movable)
    capacity = [len(rack & clearable - job.excluded) for rack in racks]
    needs = [
        {
            rack: min(capacity[rack], sum(slices) + len(slices) * job.spares)
            if all_spares
            else _least(job, slices)
            for rack, slices in layout.items()
        }
        for layout in _layouts(snapshot)
        if all(capacity[rack] >= _least(job, slices) for rack, slices in layout.items())
    ]
    subsets = [subset for n in range(len(movable) + 1) for subset in itertools.combinations(movable, n)]
    for victims in sorted(subsets if needs else [], key=_cost):
        free = _free(snapshot, victims)
        usable = [len(rack & free - job.excluded) for rack in racks]
        for need in needs:
            if any(usable[rack] < nodes for rack, nodes in need.items()):
                continue
            chosen = clearable & set().union(*(racks[rack] for rack in need))
            gaps = [len(rack & free) - need.get(index, 0) for index, rack in enumerate(racks)]
            pieces = sorted((size for victim in victims for size in _pieces(snapshot, victim)), reverse=True)
            if all(chosen.intersection(victim.nodes) for victim in victims) and _packs(pieces, gaps):
                return _cost(victims)
    return None


def _cost(victims):
    return sum(job.gpus * (job.seconds_since_checkpoint + job.restart_seconds) for job in victims) / 3600


def compare(seed):
    """Hold the planner against brute force on one cluster, and say what kind of case it was."""
    snapshot = small_cluster(seed)
    budget = random.Random(seed).choice([10, 1e9, 1e9, 1e9])
    outcome = plan(snapshot, Limits(budget_gpu_hours=budget))
    costs = {all_spares: least_cost(snapshot, all_spares) for all_spares in (True, False)}
    affordable = [all_spares for all_spares, cost in costs.items() if cost is not None and cost <= budget]
    if not affordable:
        verdict = "impossible" if set(costs.values()) == {None} else "too_costly"
        assert [skip.verdict for skip in outcome.skipped] == [verdict], (seed, outcome)
        return verdict
    assert outcome.plans, (seed, outcome)
    (found,) = outcome.plans
    assert (found.optimal, found.all_spares) == (True, affordable[0]), (seed, found)
    assert found.cost_gpu_hours == pytest.approx(costs[affordable[0]]), (seed, found)
    _check_nodes(snapshot, found)
    return "all spares" if found.all_spares else "fewer spares"


def _check_nodes(snapshot, found):
    """The nodes that the plan names are free, given out once, and enough."""
    job = snapshot.pending[0]
    victims = {victim.id: victim for victim in snapshot.running if victim.id in found.victims}
    given = Counter([*found.nodes, *(node for move in found.moves for node in move.nodes)])
    assert set(given.values()) == {1}
    assert set(given) <= _free(snapshot, victims.values())
    assert not job.excluded.intersection(found.nodes)
    for nodes, pieces in [
        (found.nodes, [size + job.min_spares for size in job.slices]),
        *((move.nodes, _pieces(snapshot, victims[move.job])) for move in found.moves),
    ]:
        assert _packs(sorted(pieces, reverse=True), [len(set(r.nodes) & set(nodes)) for r in snapshot.racks])
