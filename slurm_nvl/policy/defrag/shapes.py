"""What must share a rack, from a job's records. A tag is believed only as far as Slurm bears it out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from slurm_nvl.model import hostlist
from slurm_nvl.model.jobs import Job
from slurm_nvl.model.tag import JobTag


class WaitingShape(NamedTuple):
    slices: tuple[int, ...]
    spares: int = 0
    min_spares: int = 0


class Shapes:
    def __init__(self, rack_of: Mapping[str, str], nested: bool, segments: Mapping[int, int]) -> None:
        self._rack_of, self._nested, self._segments = rack_of, nested, segments
        self._rack_size = max(Counter(rack_of.values()).values())

    def waiting(self, parts: Sequence[Job], tag: JobTag) -> WaitingShape | None:
        """None if the job spans racks in a way that is not known."""
        least, most = tag.size + tag.min_spares, tag.size + tag.spares
        if tag.size and all(least <= part.node_count <= most <= part.max_nodes for part in parts):
            return WaitingShape((tag.size,) * len(parts), tag.spares, tag.min_spares)
        cuts = [self._segmented(part, tag) or self._unsegmented(part) for part in parts]
        return WaitingShape(sum(cuts, ())) if all(cuts) else None

    def running(self, parts: Sequence[Job], tag: JobTag) -> tuple[int, ...]:
        """What a job needs to start again. The shape that it has now is always one that Slurm accepts."""
        held = [self._by_rack(part.nodes) for part in parts]
        sizes, least = sum(held, ()), tag.size + tag.min_spares
        if tag.size and 0 < tag.slices * tag.size <= sum(sizes) and least <= max(sizes):
            return (least,) * tag.slices
        return sum(
            (now and (self._segmented(part, tag) or now) for part, now in zip(parts, held, strict=True)), ()
        )

    def _segmented(self, part: Job, tag: JobTag) -> tuple[int, ...]:
        size = (tag.segment or self._segments.get(part.id, 0)) if part.segment is None else part.segment
        if not 0 < size <= self._rack_size or part.node_count % size:
            return ()
        return (size,) * (part.node_count // size)

    def _unsegmented(self, part: Job) -> tuple[int, ...]:
        nodes = max(part.node_count, 1)
        if nodes <= self._rack_size:
            return (nodes,)
        if part.segment is not None or self._nested:
            return ()
        # This release hides --segment. Take a shape that suits any segment size, or else backfill's own.
        *smaller, largest = (size for size in range(1, self._rack_size + 1) if nodes % size == 0)
        if nodes // largest == -(-nodes // self._rack_size) and not any(largest % size for size in smaller):
            return (largest,) * (nodes // largest)
        planned = self._by_rack(hostlist.expand(part.planned_nodes))
        return planned if sum(planned) == nodes else ()

    def _by_rack(self, nodes: Iterable[str]) -> tuple[int, ...]:
        racks = Counter(self._rack_of[node] for node in nodes if node in self._rack_of)
        return tuple(sorted(racks.values(), reverse=True))
