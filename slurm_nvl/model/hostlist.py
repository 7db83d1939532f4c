"""Slurm's host lists. Order is kept both ways, because a run lists its nodes in rank order.

>>> expand("r2n[01-02],r1n07")
['r2n01', 'r2n02', 'r1n07']
>>> compress(["r2n01", "r2n02", "r1n07"])
'r2n[01-02],r1n07'
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable

from slurm_nvl.errors import NvlError

MAX_HOSTS = 1_000_000
_MAX_DIGITS = 18  # Slurm holds a host's number in 64 bits

_ITEM = re.compile(r"(?:[^,\s\[\]]|\[[^\[\]]*\])+|[\[\]]")
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_RANGE = re.compile(rf"([0-9]{{1,{_MAX_DIGITS}}})(?:-([0-9]{{1,{_MAX_DIGITS}}}))?")
_DIGITS = re.compile(r"([0-9]+)")


class HostListError(NvlError):
    """A host list that cannot be read."""


def expand(text: str, limit: int = MAX_HOSTS) -> list[str]:
    """Every host that `text` names, in its order, repeats included."""
    hosts: list[str] = []
    for item in _ITEM.findall(text):
        if item in ("[", "]"):
            raise HostListError(f"the host list {text!r:.80} has an unmatched {item!r}.")
        pieces = _BRACKETS.split(item)
        groups = [_ranges(body, item) for body in pieces[1::2]]
        count = math.prod(sum(len(numbers) for numbers, _ in group) for group in groups)
        if len(hosts) + count > limit:
            raise HostListError(f"the host list {text!r:.80} names more than {limit:,} hosts.")
        choices = [[pieces[0]]]
        for group, tail in zip(groups, pieces[2::2], strict=True):
            choices.append([f"{number:0{width}}{tail}" for numbers, width in group for number in numbers])
        hosts.extend(map("".join, itertools.product(*choices)))
    return hosts


def _ranges(body: str, item: str) -> list[tuple[range, int]]:
    ranges = []
    for piece in body.split(","):
        match = _RANGE.fullmatch(piece.strip())
        numbers = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if not match or not numbers:
            raise HostListError(f"{piece!r:.40} in {item!r:.80} is not a number or a range such as 01-18.")
        ranges.append((numbers, len(match[1])))
    return ranges


def compress(hosts: Iterable[str]) -> str:
    """A short host list that expands to `hosts`, in the same order."""
    parts = []
    for (prefix, numbered), group in itertools.groupby(map(_split, hosts), lambda s: (s[0], bool(s[1]))):
        numbers = [digits for _, digits in group]
        if numbered and len(numbers) > 1:
            parts.append(f"{prefix}[{_fold(numbers)}]")
        else:
            parts.extend(prefix + digits for digits in numbers)
    return ",".join(parts)


def _split(host: str) -> tuple[str, str]:
    prefix = host.rstrip("0123456789")
    digits = host[len(prefix) :]
    return (prefix, digits) if len(digits) <= _MAX_DIGITS else (host, "")


def _fold(numbers: list[str]) -> str:
    runs = [[numbers[0], numbers[0]]]
    for digits in numbers[1:]:
        first, last = runs[-1]
        if digits == f"{int(last) + 1:0{len(first)}}":
            runs[-1][1] = digits
        else:
            runs.append([digits, digits])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in runs)


def natural_key(name: str) -> tuple[list[str | tuple[int, str]], str]:
    """Sorts r2 before r10."""
    pieces = _DIGITS.split(name)
    return [(len(p.lstrip("0")), p.lstrip("0")) if i % 2 else p for i, p in enumerate(pieces)], name


def compress_sorted(hosts: Iterable[str]) -> str:
    """The usual short form, for a set of hosts whose order means nothing."""
    return compress(sorted(set(hosts), key=natural_key))
