"""A key is declared once, as a class attribute. Parsing and the JSON Schema both follow from that."""

import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from cronlock.errors import Invalid
from cronlock.schedule.document import Misplaced, Node
from cronlock.schedule.run_variables import RUN_VARIABLES, names_in
from cronlock.text import closest, listed, quoted, suggestion

T = TypeVar("T")
Default = TypeVar("Default")
Schema = dict[str, Any]

_MOST_KEYS_LISTED = 8
# With `--file-only`, a value that holds a ${VAR} is read as a URL with a host in this domain.
UNKNOWN_HOST = "unknown.invalid"


class Context(NamedTuple):
    """What a value may refer to."""

    folder: str
    # Returns a variable's value. It is None with `--file-only`, when none is known.
    variable: Callable[[str], str | None] | None


class UnknownVariable(Exception):
    """A value holds a ${VAR}, and with `--file-only` no variable is known."""


class Kind(Generic[T]):
    """A kind of value. One that is `secret` is never quoted in a message."""

    def __init__(self, parse: Callable[[Node, Context], T], schema: Schema, secret: bool = False) -> None:
        self.parse = parse
        self.schema = schema
        self.secret = secret


class Key(Generic[T]):
    """The declaration of a key, in the body of a `Section`."""

    def __init__(self, kind: Kind[Any], default: T, help: str, required: bool = False) -> None:
        self.kind = kind
        self.default = default
        self.help = help
        self.required = required
        # Its name in the class. A trailing underscore lets a key have the name of a Python keyword.
        self.attribute = ""

    if TYPE_CHECKING:
        # `Section` puts the default in the key's place, so reading the attribute gives a value.
        def __get__(self, instance: object, owner: type) -> T: ...


def key(kind: Kind[T], default: Default, help: str) -> Key[T | Default]:
    """Declares a key that may be left out."""
    return Key(kind, default, help)


def required(kind: Kind[T], help: str) -> Key[T]:
    """Declares a key that must be given."""
    no_default: Any = None
    return Key(kind, no_default, help, required=True)


class Section:
    """A mapping with known keys. An instance holds the values that were given, and its class the defaults."""

    # What other schedulers call a key, in lower case without underscores. Only for suggestions.
    known_elsewhere_as: ClassVar[Mapping[str, str]] = {}
    # The same for what has no key of its own: the whole advice.
    done_otherwise: ClassVar[Mapping[str, str]] = {}
    _keys: ClassVar[dict[str, Key[Any]]]
    _required: ClassVar[list[str]]

    def __init_subclass__(cls) -> None:
        """Collects the declared keys, and leaves each one's default in its place."""
        cls._keys = {}
        for attribute, declared in list(vars(cls).items()):
            if isinstance(declared, Key):
                declared.attribute = attribute
                cls._keys[attribute.rstrip("_")] = declared
                setattr(cls, attribute, declared.default)
        cls._required = [name for name, declared in cls._keys.items() if declared.required]

    def __init__(self, values: Mapping[str, object]) -> None:
        # None is what `null` gives. It lets the key's default show.
        self.__dict__ = {name: value for name, value in values.items() if value is not None}

    @classmethod
    def keys(cls) -> dict[str, Key[Any]]:
        """The declared keys, by the name that they have in a file."""
        return cls._keys

    @classmethod
    def parse_values(cls, node: Node, context: Context, skip: tuple[str, ...] = ()) -> dict[str, Any]:
        """The values that this mapping gives, by attribute name. `null` gives None."""
        values: dict[str, Any] = {}
        keys = cls._keys
        for name, value in node.entries().items():
            if name not in keys:
                cls._refuse_unknown_key(name, node)
                continue
            if name in skip:
                continue
            declared = keys[name]
            if value.is_null and not declared.required:
                values[declared.attribute] = None
                continue
            try:
                try:
                    values[declared.attribute] = declared.kind.parse(value, context)
                except UnknownVariable:
                    values[declared.attribute] = _stand_in(declared.kind, value, context)
            except Invalid as error:
                raise _bad_value(name, declared.kind, value, error) from None
        return values

    @classmethod
    def complete(cls, values: Mapping[str, object], line: int) -> Self:
        """An instance with these values. Raises `Misplaced` if a required key is missing."""
        for name in cls._required:
            if name not in values:
                raise Misplaced(line, f"the key '{name}' is missing. {cls._keys[name].help}")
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
            "required": cls._required,
        }

    @classmethod
    def _refuse_unknown_key(cls, name: str, mapping: Node) -> None:
        """A key that starts with x- is the user's own, and passes."""
        if not name.startswith("x-"):
            # Without a space after the colon, the "key" is the whole line, password and all.
            shown = quoted(name.partition(":")[0])
            raise Misplaced(mapping.line_of(name), f"unknown key {shown}.{cls._hint(name)}")

    @classmethod
    @lru_cache(maxsize=256)  # A generated schedule repeats one mistake in thousands of jobs.
    def _hint(cls, unknown: str) -> str:
        spelling = unknown.lower().replace("_", "")
        if advice := cls.done_otherwise.get(spelling):
            return f" {advice}"
        if key := cls.known_elsewhere_as.get(spelling):
            return f" Did you mean '{key}'?"
        if close := suggestion(unknown, cls.keys()):
            return close
        if len(cls.keys()) <= _MOST_KEYS_LISTED:
            return f" The keys here are {listed(cls.keys())}"
        nearest = "".join(f" The nearest is '{name}'." for name in closest(unknown, cls.keys(), cutoff=0.4))
        return f"{nearest} All keys are in docs/reference/keys.md, and in `cronlock check --schema`"


def _bad_value(name: str, kind: Kind[Any], node: Node, error: Invalid) -> Misplaced:
    """The error with its key in front, and the value too unless that may be a secret."""
    line = error.line if isinstance(error, Misplaced) else node.line
    may_be_secret = kind.secret or "://" in node.text
    if may_be_secret or not node.text:
        return Misplaced(line, f"{name}: {error}")
    return Misplaced(line, f"{name} {quoted(node.text)}: {error}")


def _stand_in(kind: Kind[Any], node: Node, context: Context) -> object:
    """For a value with a ${VAR}: a URL that the key accepts. Only a scheme that is written out is checked."""

    # These are known without a server, and other checks ask for them.
    path = "".join(f"/${{{name}}}" for name in names_in(node.text) if name in RUN_VARIABLES)
    # So that `check --against` can tell two such values apart.
    host = f"{zlib.crc32(ascii(node.text).encode()):08x}.{UNKNOWN_HOST}"

    def parse_with(scheme: str) -> object:
        try:
            return kind.parse(Node("text", node.line, f"{scheme}://{host}{path}"), context)
        except UnknownVariable:
            raise Invalid("only 'ping' and 'output' can have the variables of a run. Remove it") from None

    written_scheme = node.text.partition("://")[0]
    if "$" not in written_scheme:
        return parse_with(written_scheme)
    for scheme in ("redis", "smtp"):
        with suppress(Invalid):
            return parse_with(scheme)
    return parse_with("https")


def bad_entry(mapping: Node, name: str, error: Invalid) -> Misplaced:
    """The error in one entry of a mapping whose names the user chooses, with that name in front."""
    line = error.line if isinstance(error, Misplaced) else mapping.line_of(name)
    return Misplaced(line, f"{quoted(name)}: {error}")
