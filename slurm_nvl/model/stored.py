"""Dataclasses as stored JSON.

A run keeps its code for months, so one file meets readers and writers of several releases. Keys may be
added within a version: a reader gives a missing key its default, and writes back the keys that it does not
know. `version` rises only for a change that an older reader must not pass over.
"""

from __future__ import annotations

import binascii
import functools
import json
from dataclasses import Field, dataclass, field, fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from slurm_nvl.errors import NvlError

VERSION = 1
_NUMBERS = {int, float, bool}
_SCALARS: dict[object, set[type]] = {str: {str}, **dict.fromkeys(_NUMBERS, _NUMBERS)}


@dataclass(frozen=True)
class Record:
    """A frozen value that is stored."""

    # Under a field's own name lie the unknown keys of a nested value that has no such place.
    unknown: dict[str, Any] = field(default_factory=dict, compare=False, repr=False, kw_only=True)


@dataclass
class MutableRecord:
    """As Record: a dataclass that changes cannot inherit from a frozen one."""

    unknown: dict[str, Any] = field(default_factory=dict, compare=False, repr=False, kw_only=True)


T = TypeVar("T")


def load(shape: type[T], text: str | bytes, what: str, way_out: str = "") -> T:
    """The dataclass that `text` holds. A refusal calls it `what`, and offers `way_out` if it is damaged."""
    try:
        values = json.loads(text)
        if (version := values.pop("version", VERSION)) > VERSION:
            raise NvlError(f"{what} is of a newer format ({version}).\nUpgrade nvl.")
        record: T = _build(shape, values)
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise NvlError(f"{what} is {'damaged' if text else 'empty'}.\n{way_out}".strip()) from None
    return record


def dump(record: object, versioned: bool = True) -> str:
    """A format that was released without `version` stays so: its first readers refuse any other key."""
    values = _plain(record)
    return json.dumps({"version": VERSION, **values} if versioned else values, default=_plain)


@functools.cache
def _field_types(shape: Any) -> dict[str, Any]:
    return {name: hint for name, hint in get_type_hints(shape).items() if name != "unknown"}


@functools.cache
def _kind_of(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    return get_origin(hint) or hint, get_args(hint)


def _key(each: Field[Any]) -> str:
    """A field that has been renamed keeps its key."""
    return str(each.metadata.get("stored_as", each.name))


@functools.cache
def _field_names(shape: Any) -> dict[str, str]:
    return {_key(each): each.name for each in fields(shape) if each.name != "unknown"}


def _build(hint: Any, value: Any) -> Any:
    """A value from JSON as the type that `hint` names. Raises TypeError or ValueError if it is not one."""
    kind, inner = _kind_of(hint)
    if kind is Any or type(value) in _SCALARS.get(kind, ()):
        return value
    if kind is UnionType and inner[1:] == (NoneType,):
        return None if value is None else _build(inner[0], value)
    if kind is Literal:  # a later release may know more words
        return _build(str, value)
    if kind is bytes:
        return binascii.a2b_base64(value)
    if kind is dict:
        return dict(zip(value.keys(), _build_each(inner[1], list(value.values())), strict=True))
    if is_dataclass(kind):
        return _build_record(kind, value)
    if hasattr(kind, "from_stored"):  # a class with a form of its own; it has `to_stored` too
        return kind.from_stored(value)
    if isinstance(value, list) and hasattr(kind, "_fields"):  # a NamedTuple, stored by position
        return kind(*map(_build, _field_types(kind).values(), value))
    if isinstance(value, list) and kind in (list, tuple):
        if kind is list or inner[-1] is ...:
            return kind(_build_each(inner[0], value))
        return tuple(_build(*pair) for pair in zip(inner, value, strict=True))
    raise TypeError(hint)


def _build_each(hint: Any, values: list[Any]) -> list[Any]:
    if set(map(type, values)) <= _SCALARS.get(hint, set()):  # every step reads thousands of node names
        return values
    return [_build(hint, value) for value in values]


def _build_record(shape: Any, values: dict[str, Any]) -> Any:
    hints, names = _field_types(shape), _field_names(shape)
    known = {names[key]: _build(hints[names[key]], value) for key, value in values.items() if key in names}
    if "unknown" not in shape.__dataclass_fields__:
        return shape(**known)
    unknown = _unknown_to(shape, values)
    for key, inner in known.items():
        if isinstance(values.get(key), dict) and is_dataclass(inner) and not hasattr(inner, "unknown"):
            unknown[key] = _unknown_to(type(inner), values[key])
    return shape(**known, unknown=unknown)


def _unknown_to(shape: Any, values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in _field_names(shape)}


def _plain(value: Any) -> Any:
    """What json cannot write by itself, one level deep."""
    if isinstance(value, bytes):
        return binascii.b2a_base64(value, newline=False).decode()
    if hasattr(value, "to_stored"):
        return value.to_stored()
    values = {_key(each): getattr(value, each.name) for each in fields(value)}
    for key, kept in values.pop("unknown", {}).items():
        values[key] = _plain(values[key]) | kept if key in values else kept
    return values
