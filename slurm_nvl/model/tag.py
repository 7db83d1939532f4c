"""What the admin's side must know of a job, carried at the end of its comment in Slurm.

>>> JobTag(slices=2, size=16, spares=2).attach("llama run")
'llama run [nvl:1 slices=2 size=16 spares=2]'

A job's owner can write anything here, so a tag is only ever a claim about that one job.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field, fields
from typing import Any

from slurm_nvl.model import hostlist

_TAG = re.compile(r" ?\[nvl:1((?: [a-z_]+(?:=[^\s=]+)?)*)\]\Z")
_NUMBER = re.compile(r"[0-9]{1,12}")
_MAX_REPORTED_HOSTS = 4096


@dataclass(frozen=True)
class JobTag:
    slices: int = 0  # 0 for a job that nvl handed to sbatch without slices
    size: int = 0
    spares: int = 0
    min_spares: int = 0
    supervised: bool = False  # a supervisor acts on drains and verdicts
    anchored: bool = False  # component 0 is a small one outside the racks, and no slice
    preemptible: bool = False
    checkpoint_interval: int = 0  # seconds
    checkpointed: int = 0  # when the job last saved, in seconds since the epoch
    signal: str = ""  # the user's --signal, which Slurm keeps to itself
    segment: int = 0  # the job's --segment, which older releases keep to themselves
    follows: int = 0  # in a follower job, the id of the run whose slice it carries
    released: tuple[str, ...] = ()  # swapped out and idle: the run no longer needs them
    silent: tuple[str, ...] = ()  # stopped answering: the run believes that they crashed
    unknown: tuple[str, ...] = field(default=(), compare=False, repr=False)  # a later release's words

    def attach(self, comment: str) -> str:
        """`comment` with this tag in the place of any older one."""
        words = ["nvl:1"]
        for key in _DEFAULTS:
            value = getattr(self, key)
            if value is True:
                words.append(key)
            elif value:
                words.append(f"{key}={hostlist.compress(value) if isinstance(value, tuple) else value}")
        words += self.unknown
        own_words = split_comment(comment)[0]
        return f"{own_words}{' ' * bool(own_words)}[{' '.join(words)}]"


_DEFAULTS = {each.name: each.default for each in fields(JobTag) if each.name != "unknown"}


def split_comment(comment: str) -> tuple[str, JobTag | None]:
    """The user's own words, and the tag. Unknown keys are kept; a garbled value is passed over."""
    match = _TAG.search(comment)
    if not match:
        return comment, None
    values: dict[str, Any] = {}
    unknown = []
    for word in match[1].split():
        key, _, text = word.partition("=")
        default = _DEFAULTS.get(key)
        if default is None:
            unknown.append(word)
        elif isinstance(default, bool):
            values[key] = not text
        elif isinstance(default, int) and _NUMBER.fullmatch(text):
            values[key] = int(text)
        elif isinstance(default, str):
            values[key] = text
        elif isinstance(default, tuple):
            try:
                values[key] = tuple(hostlist.expand(text, _MAX_REPORTED_HOSTS))
            except hostlist.HostListError:
                continue
    return comment[: match.start()], JobTag(**values, unknown=tuple(unknown))
