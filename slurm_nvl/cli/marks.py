"""One character for each node. The characters tell the states apart; colour only helps."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import click


class Mark(NamedTuple):
    character: str
    colour: str
    meaning: str


MARKS = {
    "active": Mark("#", "blue", "active"),
    "spare": Mark("s", "cyan", "spare"),
    "reserved": Mark("r", "magenta", "reserved"),
    "drained": Mark("x", "red", "drained"),
    "free": Mark(".", "green", "free"),
    "victim": Mark("v", "yellow", "victim"),
    "served": Mark("J", "bright_green", "the job"),
}


def paint(states: Iterable[str]) -> str:
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    runs = ((MARKS[state], len(list(run))) for state, run in itertools.groupby(states))
    return "".join(
        click.style(mark.character * length, fg=mark.colour) if coloured else mark.character * length
        for mark, length in runs
    )


def legend(meanings: Mapping[str, str]) -> str:
    return "   ".join(f"{paint([state])} {meaning}" for state, meaning in meanings.items())
