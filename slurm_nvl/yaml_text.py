"""YAML in which every value is text or None, so that a rack may be called `01` or `no`.

It is built from the parser's events, to keep line numbers, refuse repeated keys, and bound what
aliases and nesting can cost. PyYAML's loaders do none of that.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import yaml

from slurm_nvl.errors import NvlError
from slurm_nvl.files import MEGABYTE

MAX_BYTES = 64 * MEGABYTE
MAX_ALIASED_VALUES = 1_000_000  # what all the aliases of a file may stand for
MAX_DEPTH = 50

_NULLS = ("", "~", "null", "Null", "NULL")


class YamlMapping(dict[str, Any]):
    """A mapping, with the line of its start and of each key."""

    def __init__(self, line: int) -> None:
        super().__init__()
        self.line = line
        self.lines: dict[str, int] = {}


def load(text: str, path: str) -> Any:
    """The file's one document, or None."""
    documents = load_all(text, path)
    if len(documents) > 1:
        raise NvlError(f"{path} holds {len(documents)} YAML documents.\nKeep one.")
    return documents[0] if documents else None


def load_all(text: str, path: str) -> list[Any]:
    """The file's documents, without the empty ones."""
    if len(text) > MAX_BYTES:
        raise NvlError(f"{path} is larger than the limit of {MAX_BYTES // MEGABYTE} MB for YAML.")
    try:
        builder = _Builder(yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)), path)
        return [document for document in builder.documents() if document is not None]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        raise NvlError(
            f"{path}, line {line + 1} is not valid YAML: {error.problem}.{_advice(text, line)}"
        ) from None
    except yaml.YAMLError as error:
        raise NvlError(f"{path} is not valid YAML: {str(error).splitlines()[0]}.") from None


def _advice(text: str, line: int) -> str:
    culprit = "".join(text.split("\n")[line : line + 1])
    if "\t" in culprit:
        return "\nIndent with spaces, not tabs."
    return '\nPut host ranges in quotes: "n[01-18]".' if "[" in culprit else ""


def dump(value: Any) -> str:
    """The way back: `true` and `4` are written bare, as they were read."""
    return str(yaml.serialize(_node(value), Dumper=yaml.BaseDumper))


def _node(value: Any) -> yaml.Node:
    tag = "tag:yaml.org,2002:"
    if isinstance(value, dict):
        return yaml.MappingNode(tag + "map", [(_node(key), _node(item)) for key, item in value.items()])
    if isinstance(value, list):
        return yaml.SequenceNode(tag + "seq", [_node(item) for item in value])
    return yaml.ScalarNode(tag + "str", "null" if value is None else value)


class _Builder:
    def __init__(self, events: Iterator[Any], path: str) -> None:
        self._events = events
        self._path = path
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = self._aliased = 0

    def documents(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                yield self._value(next(self._events), 0)

    def _error(self, event: Any, message: str) -> NvlError:
        return NvlError(f"{self._path}, line {event.start_mark.line + 1}: {message}")

    def _value(self, event: Any, depth: int) -> Any:
        before = self._values
        self._values += 1
        if depth > MAX_DEPTH:
            raise self._error(event, f"the YAML is nested more than {MAX_DEPTH} deep.")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(event, f"the alias *{event.anchor} has no finished anchor before it.")
            value, size = self._anchors[event.anchor]
            self._values += size
            self._aliased += size
            if self._aliased > MAX_ALIASED_VALUES:
                raise self._error(event, f"the aliases stand for more than {MAX_ALIASED_VALUES:,} values.")
        elif isinstance(event, yaml.ScalarEvent):
            value = None if not event.style and event.value in _NULLS else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, depth + 1) for item in self._until(yaml.SequenceEndEvent)]
        else:
            value = self._record(event, depth)
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _record(self, start: Any, depth: int) -> YamlMapping:
        record = YamlMapping(start.start_mark.line + 1)
        for event in self._until(yaml.MappingEndEvent):
            key = self._value(event, depth + 1)
            value = self._value(next(self._events), depth + 1)
            if not isinstance(key, str):
                raise self._error(event, "a key must be plain text.")
            if key in record.lines:
                raise self._error(event, f"{key!r:.40} is already on line {record.lines[key]}.\nKeep one.")
            if key == "<<":
                for merged in value if isinstance(value, list) else [value]:
                    if not isinstance(merged, dict):
                        raise self._error(event, "<< needs a mapping.")
                    record.update({k: v for k, v in merged.items() if k not in record})
            else:
                record[key], record.lines[key] = value, event.start_mark.line + 1
        return record
