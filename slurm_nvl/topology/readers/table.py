"""An inventory's rows, by the meaning of their columns."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator

from slurm_nvl import tables
from slurm_nvl.topology.names import tidy
from slurm_nvl.topology.readers import columns
from slurm_nvl.topology.sources import Source

_AS_TEXT = re.compile(r"""="(.*)"|'(.*?)'?""")  # how spreadsheets keep a leading zero
_COMMENT = re.compile(r"\s#(?! ?\d).*")  # but `Rack #3` is a name

Row = dict[str, str]


def find_header(text: str, is_enough: Callable[[Collection[str]], bool]) -> tables.Header | None:
    for header in tables.headers(text):
        fields = columns.find(header.cells)
        is_prose = header.delimiter == " " and 2 * len(fields) <= len(header.cells)
        if is_enough(fields) and not is_prose:
            return header
    return None


def rows(text: str, header: tables.Header, source: Source) -> Iterator[tuple[int, Row]]:
    """Each row that holds data, with its line; a field that the table lacks is absent."""
    fields = columns.find(header.cells)
    _refuse_twin_columns(header, fields, source)
    for line, cells in tables.rows(text, header, source.path):
        row = {field: _value(cells[position]) for field, position in fields.items()}
        if any(row.values()):
            yield line, row


def _value(cell: str) -> str:
    value = tidy(cell)
    if value.startswith(("'", "=")) and (quoted := _AS_TEXT.fullmatch(value)):
        return quoted[1] or quoted[2] or ""
    return _COMMENT.sub("", value).rstrip() if "#" in value else value


def _refuse_twin_columns(header: tables.Header, fields: dict[str, int], source: Source) -> None:
    keys = [columns.key(cell) for cell in header.cells]
    for field in ("node", "rack", "group"):
        if field in fields and keys.count(keys[fields[field]]) > 1:
            name = header.cells[fields[field]]
            raise source.error(header.line, f"two columns are called {name!r}.\nRename or remove one.")
