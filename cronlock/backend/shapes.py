"""Reads a stored value as a typed record, and writes one. The record's annotations are its shape.

A field that is unknown, or has the wrong shape, counts as absent.
"""

import dataclasses
from collections.abc import Callable, Hashable
from functools import cache, partial
from types import NoneType, UnionType
from typing import Any, NewType, TypeVar, Union, cast, get_args, get_origin

T = TypeVar("T")
# A JSON object as it is stored, for a writer that must keep the fields of later releases.
Fields = dict[str, Any]
# A plain `int` or `float` may be a time, and is held to `LARGEST_NUMBER`. These two are no times.
Revision = NewType("Revision", int)
ByteCount = NewType("ByteCount", int)
NO_REVISION = Revision(0)
# The year 9000. Later times cannot be shown.
LARGEST_NUMBER = 222 * 10**9
# A time that can be stored, and never comes.
NEVER = 200 * 10**9

# A reader takes what JSON gave, and returns the typed value, or `_WRONG` if it has another shape.
_Reader = Callable[[Any], Any]
_WRONG: Any = object()
_NO_DEFAULT = object()
_SIMPLE_READERS: dict[Any, _Reader] = {
    str: lambda value: value if type(value) is str else _WRONG,
    bool: lambda value: value if type(value) is bool else _WRONG,
    int: lambda value: value if type(value) is int and abs(value) < LARGEST_NUMBER else _WRONG,
    float: lambda value: value if type(value) in (int, float) and abs(value) < LARGEST_NUMBER else _WRONG,
    Revision: lambda value: value if type(value) is int else _WRONG,
    ByteCount: lambda value: value if type(value) is int and 0 <= value < 2**63 else _WRONG,
    Fields: lambda value: value if type(value) is dict else _WRONG,
}
_JSON_SCALARS = {str, bool, int, float, NoneType}
_RENAMED: dict[type, dict[str, str | None]] = {}


def stored_as(**names: str | None) -> Callable[[type[T]], type[T]]:
    """Gives fields of a record other names in the stored format, which must not change when the code does.

    A field with None is not stored.
    """

    def note(kind: type[T]) -> type[T]:
        _RENAMED[kind] = names
        return kind

    return note


def read_as(kind: type[T], value: Any) -> T | None:
    """Returns the value as that type. None if it has another shape, or lacks a field that has no default."""
    found: T = _reader_of(cast(Hashable, kind))(value)
    return None if found is _WRONG else found


def read_all(kind: type[T], values: Any) -> list[T]:
    """Returns those items of a stored list that can be read as that type."""
    if type(values) is not list:
        return []
    found = (read_as(kind, value) for value in values)
    return [each for each in found if each is not None]


def as_stored(value: Any) -> Any:
    """Returns the value in a form that JSON can hold. A field that has its default is left out."""
    kind: Any = type(value)
    if kind in _JSON_SCALARS:
        return value
    if kind in (list, tuple):
        return list(map(as_stored, value))
    if kind is dict:
        return {name: as_stored(each) for name, each in value.items()}
    defaults = _defaults_of(kind)
    if not defaults:  # It is no record, but something like a member of a `StrEnum`.
        return value
    stored = {}
    for name, stored_name in stored_names(kind).items():
        field = getattr(value, name)
        if field != defaults[name]:
            stored[stored_name] = as_stored(field)
    return stored


@cache
def stored_names(kind: Any) -> dict[str, str]:
    """Returns the stored name of each field of a record that is stored."""
    renamed = _RENAMED.get(kind, {})
    names = {name: renamed.get(name, name) for name in _defaults_of(kind)}
    return {name: stored_name for name, stored_name in names.items() if stored_name}


@cache
def _defaults_of(kind: Any) -> dict[str, Any]:
    """Returns every field of a data class or a named tuple, with its default. Other types have none."""
    if dataclasses.is_dataclass(kind):
        return {
            field.name: field.default_factory() if callable(field.default_factory) else field.default
            for field in dataclasses.fields(kind)
        }
    return {name: kind._field_defaults.get(name, _NO_DEFAULT) for name in getattr(kind, "_fields", ())}


@cache
def _reader_of(kind: Any) -> _Reader:
    if kind in _SIMPLE_READERS:
        return _SIMPLE_READERS[kind]
    origin = get_origin(kind)
    parts = [_reader_of(part) for part in get_args(kind) if part is not NoneType]
    if origin in (UnionType, Union):  # With a `NewType`, the bar makes the second.
        return partial(_read_optional, parts[0])
    if origin is list:
        return partial(_read_list, parts[0])
    if origin is dict:
        return partial(_read_dict, parts[1])
    if origin is tuple:
        return partial(_read_tuple, parts)
    types = _types_of_fields(kind)
    readers = {stored: (name, _reader_of(types[name])) for name, stored in stored_names(kind).items()}
    return partial(_read_record, kind, readers)


def _types_of_fields(kind: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(kind):  # Its annotations lack the fields that it inherits.
        return {field.name: field.type for field in dataclasses.fields(kind)}
    return dict(kind.__annotations__)


def _read_optional(read: _Reader, value: Any) -> Any:
    return None if value is None else read(value)


def _read_list(read_item: _Reader, value: Any) -> Any:
    if type(value) is not list:
        return _WRONG
    return [item for item in map(read_item, value) if item is not _WRONG]


def _read_dict(read_item: _Reader, value: Any) -> Any:
    if type(value) is not dict:
        return _WRONG
    items = zip(value, map(read_item, value.values()), strict=True)
    return {name: item for name, item in items if item is not _WRONG}


def _read_tuple(readers: list[_Reader], value: Any) -> Any:
    """A tuple is stored as a list, and one wrong item spoils it."""
    if type(value) is not list or len(value) != len(readers):
        return _WRONG
    items = tuple(read(item) for read, item in zip(readers, value, strict=True))
    return _WRONG if _WRONG in items else items


def _read_record(kind: Any, readers: dict[str, tuple[str, _Reader]], value: Any) -> Any:
    """`readers` has each field's name and reader, by its stored name."""
    if type(value) is not dict:
        return _WRONG
    fields = {}
    for stored_name, stored in value.items():
        if stored_name in readers:
            name, read = readers[stored_name]
            field = read(stored)
            if field is not _WRONG:
                fields[name] = field
    try:
        return kind(**fields)
    except TypeError:  # A field that has no default is absent.
        return _WRONG
