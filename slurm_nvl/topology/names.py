"""Names of nodes and blocks. Nothing reaches a Slurm file without passing through here."""

from __future__ import annotations

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping

from slurm_nvl.slurm.block_limits import MAX_NAME_DIGITS

_LONGEST_BLOCK_NAME = 48
_SAFE = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}")
_UNSAFE_RUN = re.compile(r"[^A-Za-z0-9_.-]+")
_NOTHING = {"", "-", "--", "n/a", "[n/a]", "#n/a", "none", "null", "nan"}
# What word processors and web pages put into pasted names: dashes, and characters of no width.
_TYPOGRAPHY = dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-") | dict.fromkeys(
    [0x00AD, *range(0x200B, 0x2010), 0x2060, 0xFEFF], ""
)


def tidy(text: str) -> str:
    """A cell as its writer meant it; empty for the usual ways to write "nothing"."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    text = text.strip()
    return "" if text.lower() in _NOTHING else text


def overflows(name: str) -> bool:
    return len(name) - len(name.rstrip("0123456789")) > MAX_NAME_DIGITS


def is_safe(name: str) -> bool:
    return bool(_SAFE.fullmatch(name)) and not overflows(name)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


def block_name(label: str) -> str:
    """`Rack 01` becomes `Rack-01`. Where letters are lost, a digest keeps different labels apart."""
    if is_safe(label):
        return label
    letters = "".join(c for c in unicodedata.normalize("NFKD", label) if not unicodedata.combining(c))
    name = _UNSAFE_RUN.sub("-", letters).strip("-.")
    lost_letters = any(c.isalnum() and not c.isascii() for c in letters)
    if lost_letters or len(name) > _LONGEST_BLOCK_NAME or not is_safe(name):
        return f"{name[:_LONGEST_BLOCK_NAME] or 'rack'}-{digest(label)}"
    return name


def respellings(
    names: Collection[str], configured: Collection[str], aliases: Mapping[str, str]
) -> dict[str, str]:
    """One spelling for each host that is written in several: `N1`, `n1.example.com`, an instance id.

    slurm.conf's wins. A domain is dropped only if the short name is in use and no other host shares it.
    """
    by_lower_case = {name.lower(): name for name in (*sorted(names), *sorted(configured))}
    short_names = Counter(name.partition(".")[0] for name in {n.lower() for n in names if "." in n})
    changes = {}
    for name in names:
        if name in configured:
            continue
        spelling = aliases.get(name, name)
        short = spelling.partition(".")[0].lower()
        if short in aliases and spelling not in configured:
            spelling = aliases[short]
        elif short in by_lower_case and short_names[short] <= 1:
            spelling = by_lower_case[short]
        else:
            spelling = by_lower_case.get(spelling.lower(), spelling)
        if spelling != name and is_safe(spelling):
            changes[name] = spelling
    return changes
