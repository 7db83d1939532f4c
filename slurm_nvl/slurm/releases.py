"""Slurm's releases, and what each of them can do."""

from __future__ import annotations

import re
from typing import NamedTuple

from slurm_nvl.errors import NvlError
from slurm_nvl.slurm.errors import SlurmError


class Release(NamedTuple):
    year: int
    month: int

    @classmethod
    def parse(cls, text: str) -> Release:
        match = re.search(r"(\d\d)\.(\d\d?)", text)
        if not match:
            raise SlurmError(f"{text.strip()!r} is not a Slurm release such as 24.11.")
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.year}.{self.month:02}"


OLDEST_RELEASE = Release(24, 5)  # brought BlockSizes and --segment
FLEXIBLE_RELEASE = Release(25, 5)  # brought short blocks, empty blocks and topology.yaml
COMPONENT_CRASH_FIXED = "25.11.7"


def allows_short_blocks(release: Release) -> bool:
    return release >= FLEXIBLE_RELEASE


def reads_yaml(release: Release) -> bool:
    return release >= FLEXIBLE_RELEASE


def require_support(release: Release, form: str) -> None:
    if release < OLDEST_RELEASE:
        raise NvlError(f"Slurm {release} has no BlockSizes.\nUpgrade to {OLDEST_RELEASE} or later.")
    if form == "yaml" and not reads_yaml(release):
        raise NvlError(
            f"Slurm {release} does not read topology.yaml, which came with {FLEXIBLE_RELEASE}.\n"
            "Use --format conf."
        )


def survives_a_failed_component(version: str) -> bool:
    def numbers(text: str) -> list[int]:
        return [int(number) for number in re.findall(r"[0-9]+", text)[:3]]

    return numbers(version) >= numbers(COMPONENT_CRASH_FIXED)
