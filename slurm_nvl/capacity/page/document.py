"""What a command has to say, apart from where it is shown: in a terminal, or as a page."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1  # the others hold numbers
    marked: int | None = None  # a row that stands out


@dataclass(frozen=True)
class Footnote:
    """Small print."""

    text: str


@dataclass(frozen=True)
class Figure:
    svg: Element
    caption: str


Part = str | Footnote | Table | Figure


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Part]


def printable(text: str) -> str:
    """Names come from users, and can hold escape sequences and marks that turn text around."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "\ufffd" for c in text)
