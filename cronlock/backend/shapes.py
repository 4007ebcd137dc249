"""Reads a stored value as a typed record, and writes one. The record's annotations are its shape.

A field that is unknown, or has the wrong shape, counts as absent.
"""

import dataclasses
from collections.abc import Callable, Hashable
from functools import cache
from types import NoneType, UnionType
from typing import Any, NewType, TypeVar, cast, get_args, get_origin

T = TypeVar("T")
# A whole number that is no time, and so may be of any size.
Revision = NewType("Revision", int)
NO_REVISION = Revision(0)
# The year 9000. Later times cannot be shown.
LARGEST_NUMBER = 222 * 10**9
# A time that can be stored, and never comes.
NEVER = 200 * 10**9
_WRONG: Any = object()

_Reader = Callable[[Any], Any]
_READERS: dict[Any, _Reader] = {
    str: lambda value: value if type(value) is str else _WRONG,
    bool: lambda value: value if type(value) is bool else _WRONG,
    int: lambda value: value if type(value) is int and abs(value) < LARGEST_NUMBER else _WRONG,
    float: lambda value: value if type(value) in (int, float) and abs(value) < LARGEST_NUMBER else _WRONG,
    Revision: lambda value: value if type(value) is int else _WRONG,
}


def read_as(kind: type[T], value: Any) -> T | None:
    """None if a field that has no default is absent."""
    found: T = _reader(cast(Hashable, kind))(value)
    return None if found is _WRONG else found


def read_all(kind: type[T], values: Any) -> list[T]:
    found = (read_as(kind, value) for value in values) if type(values) is list else ()
    return [each for each in found if each is not None]


def as_stored(value: Any) -> Any:
    """What JSON can hold. A field that has its default is left out."""
    kind: Any = type(value)
    if kind in _READERS or value is None:
        return value
    if kind in (list, tuple):
        return list(map(as_stored, value))
    if kind is dict:
        return {name: as_stored(each) for name, each in value.items()}
    if defaults := _defaults(kind):
        return {
            name: as_stored(each)
            for name, default in defaults.items()
            if (each := getattr(value, name)) != default
        }
    return value


@cache
def _defaults(kind: Any) -> dict[str, Any]:
    """Of every field of a named tuple or a data class."""
    if dataclasses.is_dataclass(kind):
        fields = dataclasses.fields(kind)
        return {
            each.name: each.default_factory() if callable(each.default_factory) else each.default
            for each in fields
        }
    return {name: kind._field_defaults.get(name, _WRONG) for name in getattr(kind, "_fields", ())}


@cache
def _reader(kind: Any) -> _Reader:
    if kind in _READERS:
        return _READERS[kind]
    origin, parts = get_origin(kind), [_reader(part) for part in get_args(kind) if part is not NoneType]
    if origin is UnionType:
        return lambda value: None if value is None else parts[0](value)
    if origin is list:
        return lambda value: _right(map(parts[0], value)) if type(value) is list else _WRONG
    if origin is dict:
        return lambda value: _fields_of(value, lambda _: parts[1])
    if origin is tuple:
        return lambda value: _tuple_of(value, parts)
    readers = {name: _reader(kind.__annotations__[name]) for name in _defaults(kind)}

    def record(value: Any) -> Any:
        try:
            return kind(**_fields_of(value, readers.get))
        except TypeError:
            return _WRONG

    return record


def _right(values: Any) -> list[Any]:
    return [value for value in values if value is not _WRONG]


def _fields_of(value: Any, reader_of: Callable[[str], _Reader | None]) -> Any:
    if type(value) is not dict:
        return _WRONG
    return {
        name: found
        for name, each in value.items()
        if (reader := reader_of(name)) and (found := reader(each)) is not _WRONG
    }


def _tuple_of(value: Any, parts: list[_Reader]) -> Any:
    if type(value) is not list or len(value) != len(parts):
        return _WRONG
    found = _right(part(each) for part, each in zip(parts, value, strict=True))
    return tuple(found) if len(found) == len(parts) else _WRONG
