"""A key is declared once, as a class attribute. Parsing and the JSON Schema both follow from that."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar, overload

from cronlock.errors import Invalid
from cronlock.schedule.document import Misplaced, Node
from cronlock.text import closest, listed, quoted, suggestion

T = TypeVar("T")
Default = TypeVar("Default")
Schema = dict[str, Any]

_MOST_KEYS_LISTED = 8
UNKNOWN_HOST = "unknown.invalid"


class Context(NamedTuple):
    """What a value may refer to."""

    folder: str
    # None with `--file-only`, when no variable's value is known.
    variable: Callable[[str], str | None] | None


class UnknownVariable(Exception):
    pass


class Kind(Generic[T]):
    """A kind of value. One that is `secret` is never quoted in a message."""

    def __init__(self, parse: Callable[[Node, Context], T], schema: Schema, secret: bool = False) -> None:
        self.parse = parse
        self.schema = schema
        self.secret = secret


class Key(Generic[T]):
    """On an instance, this stands in for a value that the file did not give."""

    def __init__(self, kind: Kind[Any], default: T, help: str, required: bool = False) -> None:
        self.kind = kind
        self.default = default
        self.help = help
        self.required = required

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> T: ...
    def __get__(self, instance: object, owner: type) -> T | Self:
        return self if instance is None else self.default


def key(kind: Kind[T], default: Default, help: str) -> Key[T | Default]:
    return Key(kind, default, help)


def required(kind: Kind[T], help: str) -> Key[T]:
    nothing: Any = None
    return Key(kind, nothing, help, required=True)


class Section:
    """A mapping with known keys."""

    # What other schedulers call a key, in lower case without underscores. Only for suggestions.
    known_elsewhere_as: ClassVar[Mapping[str, str]] = {}

    def __init__(self, values: Mapping[str, object]) -> None:
        # None is what `null` gives. It lets the key's default show.
        vars(self).update({name: value for name, value in values.items() if value is not None})

    @classmethod
    @cache
    def keys(cls) -> dict[str, Key[Any]]:
        # A trailing underscore lets a key have the name of a Python keyword.
        return {name.rstrip("_"): value for name, value in vars(cls).items() if isinstance(value, Key)}

    @classmethod
    def parse_values(cls, node: Node, context: Context, skip: tuple[str, ...] = ()) -> dict[str, Any]:
        """The values that this mapping gives, by attribute name."""
        values, keys = {}, cls.keys()
        for name, value in node.entries().items():
            if name not in keys:
                if name.startswith("x-"):
                    continue
                # Without a space after the colon, the "key" is the whole line, password and all.
                shown = quoted(name.partition(":")[0])
                raise Misplaced(node.line_of(name), f"unknown key {shown}.{cls._hint(name)}")
            if name not in skip:
                values[name if hasattr(cls, name) else f"{name}_"] = _parse(name, keys[name], value, context)
        return values

    @classmethod
    def complete(cls, values: Mapping[str, object], line: int) -> Self:
        for name in cls._required():
            if name not in values:
                raise Misplaced(line, f"the key '{name}' is missing. {cls.keys()[name].help}")
        return cls(values)

    @classmethod
    def parse(cls, node: Node, context: Context) -> Self:
        return cls.complete(cls.parse_values(node, context), node.line)

    @classmethod
    def schema(cls) -> Schema:
        properties = {}
        for name, declared in cls.keys().items():
            shape = declared.kind.schema
            if not declared.required:
                shape = {"anyOf": [*shape.get("anyOf", [shape]), {"type": "null"}]}
            properties[name] = {"description": declared.help, **shape}
        return {
            "type": "object",
            "properties": properties,
            "patternProperties": {"^(x-|<<$)": {}},
            "additionalProperties": False,
            "required": cls._required(),
        }

    @classmethod
    @lru_cache(maxsize=256)  # A generated schedule repeats one mistake in thousands of jobs.
    def _hint(cls, unknown: str) -> str:
        if key := cls.known_elsewhere_as.get(unknown.lower().replace("_", "")):
            return f" Did you mean '{key}'?"
        if close := suggestion(unknown, cls.keys()):
            return close
        if len(cls.keys()) <= _MOST_KEYS_LISTED:
            return f" The keys here are {listed(cls.keys())}"
        nearest = "".join(f" The nearest is '{name}'." for name in closest(unknown, cls.keys(), cutoff=0.4))
        return f"{nearest} All keys are in docs/reference/keys.md, and in `cronlock check --schema`"

    @classmethod
    @cache
    def _required(cls) -> list[str]:
        return [name for name, declared in cls.keys().items() if declared.required]


def _parse(name: str, declared: Key[Any], node: Node, context: Context) -> object:
    if node.is_null and not declared.required:
        return None
    try:
        try:
            return declared.kind.parse(node, context)
        except UnknownVariable:
            return _stand_in(declared.kind, node, context)
    except Invalid as error:
        hidden = declared.kind.secret or "://" in node.text
        shown = f" {quoted(node.text)}" if node.text and not hidden else ""
        line = error.line if isinstance(error, Misplaced) else node.line
        raise Misplaced(line, f"{name}{shown}: {error}") from None


def _stand_in(kind: Kind[Any], node: Node, context: Context) -> object:
    """For a value with a ${VAR}: a URL that the key accepts. Only a scheme that is written out is checked."""
    written = node.text.partition("://")[0]
    *others, last = ["redis", "smtp", "https"] if "$" in written else [written]
    for scheme in others:
        with suppress(Invalid):
            return kind.parse(Node("text", node.line, f"{scheme}://{UNKNOWN_HOST}"), context)
    return kind.parse(Node("text", node.line, f"{last}://{UNKNOWN_HOST}"), context)
