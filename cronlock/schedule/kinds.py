"""The kinds of value that keys take, each with its parser and its JSON Schema."""

import math
import os
import re
from collections.abc import Callable, Container
from typing import TypeVar
from urllib.parse import quote

from cronlock.calendar.dates import parse_date_and_time, parse_date_range
from cronlock.calendar.timing import DateRange
from cronlock.calendar.words import Window, parse_duration, parse_window
from cronlock.calendar.zones import find_zone
from cronlock.errors import Invalid
from cronlock.schedule.document import Misplaced, Node
from cronlock.schedule.keys import Context, Kind, Schema, UnknownVariable
from cronlock.text import listed, quoted, suggestion

T = TypeVar("T")
Command = tuple[str, ...]

SHELL = "/bin/sh"
SHELL_NAMES = {"sh", "bash", "dash", "ash", "ksh", "zsh"}
LONGEST_NAME = 200
_USUAL_RERUNS = 3
_MOST_EXPRESSIONS = 100
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# An editor's YAML parser may turn text such as 17:00 or `true` into a number or a boolean.
_SCALAR = {"type": ["string", "number", "boolean"]}
_SCALARS = {"anyOf": [_SCALAR, {"type": "array", "items": _SCALAR, "minItems": 1}]}
_ITEMS = {"anyOf": [_SCALAR, {"type": "array", "items": _SCALAR}]}
_DURATION = {"type": "string", "pattern": r"^([0-9.]+ ?[A-Za-z]+ ?)+$", "examples": ["90s", "10m", "1h30m"]}


class Script(Command):
    """A command that is written as text. It goes to /bin/sh, unless its job has a `shell`."""

    @property
    def text(self) -> str:
        return self[-1]


def raw_text(node: Node) -> str:
    """A single value, exactly as it is written."""
    if node.kind != "text":
        raise Invalid(f"expected one value, not a {node.kind}. If it is meant as text, put it in quotes")
    if node.tag and node.tag != "tag:yaml.org,2002:str":
        raise Invalid("YAML drops a word that starts with !. Put the whole value in quotes")
    if "\0" in node.text:
        raise Invalid(
            "it holds a NUL character, which no process can take. For \\0 as text, use single quotes"
        )
    return node.text


def text(node: Node) -> str:
    """A single value that is not empty, without the blanks around it."""
    if node.is_null:
        raise Invalid("it needs a value here. If that is meant as text, put it in quotes")
    if value := raw_text(node).strip():
        return value
    raise Invalid("it has no value. Give it one, or remove the key")


def texts(node: Node) -> tuple[str, ...]:
    """A list, or one text with commas."""
    parts = [part.strip() for item in node.as_list() for part in text(item).split(",")]
    found = tuple(part for part in parts if part)
    if not found:
        raise Invalid("the list is empty. Add an item, or remove the key")
    return found


def from_text(parse: Callable[[str], T], schema: Schema = _SCALAR) -> Kind[T]:
    """The kind whose value is what `parse` makes of a single text."""
    return Kind(lambda node, _: parse(text(node)), schema)


def choice(*words: str) -> Kind[str]:
    """The kind whose value is one of these words."""

    def parse(value: str) -> str:
        if value.lower() not in words:
            raise Invalid(f"expected {listed(words, 'or')}.{suggestion(value, words)}")
        return value.lower()

    return from_text(parse, {"enum": list(words)})


def duration(at_least: float) -> Kind[float]:
    """The kind whose value is a number of seconds."""

    def parse(value: str) -> float:
        seconds = 0 if value == "0" else parse_duration(value)
        if seconds < at_least:
            raise Invalid(f"too short. Give at least {at_least:g}s, or remove the key")
        return seconds

    return from_text(parse, _DURATION if at_least else {"anyOf": [_DURATION, {"const": 0}]})


def _delays(node: Node, context: Context) -> tuple[float, ...]:
    delays = tuple(_DELAY.parse(each, context) for each in node.as_list())
    if not delays:
        raise Invalid("the list is empty. Add a delay, or remove the key")
    return delays if any(delays) else ()


def parse_name(value: str) -> str:
    if not value.strip() or len(value) > LONGEST_NAME or _has_control_characters(value):
        raise Invalid(f"a name is one line of printable text, of 1 to {LONGEST_NAME} characters")
    return value


def _has_control_characters(value: str) -> bool:
    if value.isprintable():  # Much quicker than the search.
        return False
    return re.search("[\0-\x1f\x7f-\x9f\ud800-\udfff]", value) is not None


def parse_overlap(value: str) -> float:
    """For how many seconds a running copy blocks the next: 0 for never, infinity for as long as it lives."""
    truth = _TRUTH.get(value.lower())
    if truth is not None:
        return math.inf if truth else 0
    is_minutes = re.fullmatch(r"[0-9.]+", value)
    try:
        seconds = parse_duration(f"{value}m" if is_minutes else value)
    except Invalid:
        seconds = 0
    if seconds < 1:
        raise Invalid("expected true, false, a number of minutes above 0, or a duration such as 2h")
    return seconds


def expand(node: Node, context: Context, keep: Container[str] = ()) -> str:
    """The text with each ${VAR} filled in, except for those to `keep`."""
    template = text(node)
    login = re.match(r"[^:/]+://[^/]*@", template)

    def value_of(match: re.Match[str]) -> str:
        if not match[1]:
            raise Invalid("write a variable as ${NAME}, with only letters, digits and _ in the braces")
        if match[1] in keep:
            return match[0]
        if context.variable is None:
            raise UnknownVariable
        value = context.variable(match[1])
        if value is None:
            raise Invalid(f"the variable {match[1]} is not set. Cron passes almost none: see 'secrets_file'")
        if login and match.end() < login.end():
            # A password is text, not URL syntax, whatever signs it holds.
            return quote(os.fsencode(value), safe="")
        return value

    if expanded := re.sub(r"\$\{(?:(\w+)\})?", value_of, template).strip():
        return expanded
    raise Invalid("it is empty once its variables are filled in. Give them a value")


def _flag(value: str) -> bool:
    truth = _TRUTH.get(value.lower())
    if truth is None:
        raise Invalid("expected true or false")
    return truth


def whole_number(least: int, most: int) -> Kind[int]:
    def parse(value: str) -> int:
        if not re.fullmatch("[0-9]{1,9}", value) or not least <= int(value) <= most:
            raise Invalid(f"expected a whole number from {least} to {most}")
        return int(value)

    return from_text(parse, {"type": "integer", "minimum": least, "maximum": most})


def _reruns(value: str) -> int:
    if value.lower() in _TRUTH:
        return _USUAL_RERUNS if _TRUTH[value.lower()] else 0
    if not re.fullmatch("[0-9]{1,4}", value):
        raise Invalid("expected true, false, or the most reruns to allow, up to 9999")
    return int(value)


def _stored_output(value: str) -> bool | str:
    word = value.lower()
    if word == "always":
        return word
    if word not in _TRUTH:
        raise Invalid("expected true, false or always")
    return _TRUTH[word]


def items(node: Node) -> tuple[str, ...]:
    """Like `texts`, but each once. A list may be empty, and a comma inside one of its items is text."""
    found = map(text, node.children) if node.kind == "list" else texts(node)
    return tuple(dict.fromkeys(found))


def _tags(node: Node, _: Context) -> tuple[str, ...]:
    tags = items(node)
    for tag in tags:
        if not re.fullmatch(r"[^\s,]{1,200}", tag) or not tag.isprintable():
            raise Invalid(f"{quoted(tag)} is not one word. Write several tags like [etl, nightly]")
    return tags


def _date_range(node: Node, _: Context) -> DateRange:
    if node.kind != "text":
        raise Invalid("write one range, like 2027-01-01..2027-06-30")
    return parse_date_range(text(node))


def _expressions(node: Node, _: Context) -> tuple[str, ...]:
    """Cron expressions, each once."""
    if node.kind != "list":
        return (_single_spaced(text(node)),)
    if not 0 < len(node.children) <= _MOST_EXPRESSIONS:
        raise Invalid(f"give one expression, or a list of up to {_MOST_EXPRESSIONS}, each in quotes")
    return tuple(dict.fromkeys(_single_spaced(text(each)) for each in node.children))


def _single_spaced(value: str) -> str:
    return " ".join(value.split())


def _command(node: Node, _: Context) -> Command:
    if node.kind != "list":
        text(node)  # Only to refuse an empty one: the shell gets its blanks too.
        return Script((SHELL, "-c", node.text))
    if not node.children or not raw_text(node.children[0]):
        raise Invalid("the list names no program. Write it like [python, -m, shop.sync]")
    return tuple(map(raw_text, node.children))


def _shell(node: Node, context: Context) -> Command:
    if node.kind != "list":
        raise Invalid("expected a list. Write it like [bash, -euo, pipefail, -c]")
    words = _command(node, context)
    if len(words) == 1 or os.path.basename(words[-1]) in SHELL_NAMES:
        raise Invalid("the command's text comes next, so it must end like [bash, -c] or [nice, sh, -c]")
    return words


def shell_text(command: Command) -> str | None:
    """What a command hands to the shell, or None if it is run without one."""
    if len(command) == 3 and command[:2] == (SHELL, "-c"):
        return command[2]
    return None


def _path(node: Node, context: Context) -> str:
    return os.path.join(context.folder, os.path.expanduser(text(node)))


def _variables(node: Node, _: Context) -> dict[str, str]:
    variables = {}
    for name, value in node.entries().items():
        try:
            if not name or re.search("[=:\0]", name):
                raise Invalid("write it as NAME: value, with a space after the colon")
            if value.is_blank or value.is_null:
                raise Invalid('it has no value. For an empty one, write ""')
            variables[name] = raw_text(value)
        except Invalid as error:
            # What follows an = or a colon is the value, which may be a password.
            shown = quoted(re.split("[=:]", name)[0])
            raise Misplaced(node.line_of(name), f"{shown}: {error}") from None
    return variables


def _window(node: Node, _: Context) -> Window:
    return parse_window(" to ".join(texts(node)))


TEXT = from_text(str)
_DELAY = duration(0)
DELAYS = Kind(
    _delays, {"anyOf": [*_DELAY.schema["anyOf"], {"type": "array", "items": _DELAY.schema, "minItems": 1}]}
)
NOTE = Kind(lambda node, _: _single_spaced(raw_text(node)), _SCALAR)
TEXTS = Kind(lambda node, _: texts(node), _SCALARS)
NAME = from_text(parse_name)
FLAG = from_text(_flag, {"type": "boolean"})
NUMBER = whole_number(0, 9999)
NAMES = Kind(lambda node, _: items(node), _ITEMS)
TAGS = Kind(_tags, _ITEMS)
RERUNS = from_text(_reruns, {"anyOf": [{"type": "boolean"}, NUMBER.schema]})
STORED_OUTPUT = from_text(_stored_output, {"enum": [True, False, "always"]})
DATE_AND_TIME = from_text(parse_date_and_time, {"type": "string", "examples": ["2027-01-15 03:00"]})
EXPRESSIONS = Kind(_expressions, _SCALARS)
DATE_RANGE = Kind(_date_range, {"type": "string", "examples": ["2027-01-01..2027-06-30"]})
ZONE = from_text(find_zone, {"type": "string", "examples": ["UTC", "Europe/Berlin", "local"]})
WINDOW = Kind(_window, {"type": ["string", "array"], "examples": ["22:00-06:00"]})
OVERLAP = from_text(parse_overlap, {"anyOf": [{"type": ["boolean", "number"]}, _DURATION]})
COMMAND = Kind(_command, _SCALARS, secret=True)
SHELL_WORDS = Kind(_shell, {"type": "array", "items": _SCALAR, "minItems": 2}, secret=True)
PATH = Kind(_path, {"type": "string"})
VARIABLES = Kind(_variables, {"type": "object", "additionalProperties": _SCALAR}, secret=True)
