"""The one loader of stored JSON."""

import json
from dataclasses import dataclass, field, replace

import pytest

from slurm_nvl.errors import NvlError
from slurm_nvl.model import stored


@dataclass(frozen=True)
class Size:
    nodes: int


@dataclass(frozen=True)
class Part(stored.Record):
    names: tuple[str, ...]


@dataclass(frozen=True)
class Whole(stored.Record):
    size: Size
    parts: tuple[Part, ...] = ()
    script: bytes = b""
    spent: list[tuple[float, str]] = field(default_factory=list)
    variables: dict[str, str | None] = field(default_factory=dict)


def load(text):
    return stored.load(Whole, text, "the file", "Move it away.")


def test_a_record_comes_back_with_its_own_types():
    whole = Whole(Size(2), (Part(("a", "b")),), b"\xff\x00", [(1.5, "x")], {"A": "1", "B": None})
    assert load(stored.dump(whole)) == whole


def test_a_missing_key_gets_its_default():
    assert load('{"size": {"nodes": 2}}') == Whole(Size(2))


def test_unknown_keys_survive_a_change_at_every_level():
    text = '{"version": 1, "unknown": 1, "size": {"nodes": 2, "b": [2]}, "parts": [{"names": [], "c": {}}]}'
    again = json.loads(stored.dump(replace(load(text), size=Size(3))))
    assert again.items() >= (json.loads(text) | {"size": {"nodes": 3, "b": [2]}}).items()


@pytest.mark.parametrize(
    "text",
    [
        b"\0\0\0\0",
        "[]",
        "{}",
        '{"size": {"nod',
        '{"size": 2}',
        '{"size": {"nodes": "2"}}',
        '{"size": {"nodes": 2}, "parts": [{"names": "ab"}]}',
        '{"size": {"nodes": 2}, "parts": [{"names": [null]}]}',
        '{"size": {"nodes": 2}, "spent": [[1]]}',
        '{"size": {"nodes": 2}, "variables": []}',
        '{"size": {"nodes": 2}, "version": "1"}',
    ],
)
def test_damage_is_a_message(text):
    with pytest.raises(NvlError, match=r"the file is damaged\.\nMove it away"):
        load(text)


def test_an_empty_file_and_a_newer_format_are_told_apart_from_damage():
    with pytest.raises(NvlError, match="the file is empty"):
        load("")
    with pytest.raises(NvlError, match=r"newer format \(2\)\.\nUpgrade nvl"):
        load('{"version": 2}')
