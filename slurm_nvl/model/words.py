"""Numbers and lists as they stand in a sentence."""

from __future__ import annotations

from collections.abc import Sequence


def plural(number: int, noun: str) -> str:
    return noun if number == 1 else f"{noun}s"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {plural(number, noun)}"


def listing(items: Sequence[object], most: int = 8) -> str:
    """ "a, b and c", cut short when there are many."""
    words = [str(item) for item in items[:most]]
    if len(items) > most:
        words.append(f"{len(items) - most:,} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def printable(text: str) -> str:
    """Users choose parts of what is printed, and must not steer a terminal or forge a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)
