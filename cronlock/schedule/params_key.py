"""The key `params`: the variables that whoever starts a job may set, and what they may hold."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from cronlock.errors import Invalid
from cronlock.schedule import kinds
from cronlock.schedule.document import Node
from cronlock.schedule.keys import Context, Kind, Section, bad_entry, key
from cronlock.text import quoted

_MOST_BYTES = 4096
_SECONDS_FOR_A_MATCH = 0.1
_LARGEST_PATTERN = 200_000
# The loader, the C library, a shell or an interpreter acts on these before the job's own code sees them.
_STEERING = r"""(?x)
    (CRONLOCK|LD|DYLD|LC|BASH|GLIBC|MALLOC|GIT|SSH|SUDO|SSL|OPENSSL|XDG)_\w* | (PYTHON|PERL)\w*
    | (CD|F|CLASS|LIB|LOC|NLS|MAIL|GCONV_|NODE_|GEM_|LUA_C?)?PATH | ENV | IFS | PS[0-4] | (SHELL|BASH)(OPTS)?
    | HOME | USER | LOGNAME | (OLD)?PWD | TMPDIR | TZ(DIR)? | LANG | _ | PROMPT_COMMAND | GLOBIGNORE | ZDOTDIR
    | OPTIND | RANDOM | SECONDS | LINENO | E?UID | PPID | SHLVL | POSIXLY_CORRECT | HOSTALIASES | LOCALDOMAIN
    | (RES|NODE|TAR|_JAVA|JAVA_TOOL|JDK_JAVA)_OPTIONS | RUBY(OPT|LIB) | GEM_HOME | PHPRC | PHP_INI_SCAN_DIR
    | (?i:(https?|ftp|all|no)_proxy)"""


class Param(NamedTuple):
    """One parameter that a job declares."""

    # None if a value must be given.
    default: str | None = None
    pattern: str | None = None
    description: str = ""

    def check(self, value: str) -> None:
        """Raises `Invalid` unless the parameter may have this value."""
        if re.search("[\0\ud800-\udfff]", value):
            raise Invalid("it holds a NUL, or bytes that are not UTF-8 text")
        if self.pattern is None:
            return
        import regex  # Unlike `re`, it takes a time limit.

        try:
            if not regex.fullmatch(self.pattern, value, timeout=_SECONDS_FOR_A_MATCH, concurrent=False):
                raise Invalid(f"{quoted(value)} does not match its pattern, {quoted(self.pattern)}")
        except (TimeoutError, MemoryError):
            raise Invalid(f"its pattern takes too long over {quoted(value)}. Simplify the pattern") from None


def refuse_too_much(values: Mapping[str, str]) -> None:
    size = sum(len(f"{name}{value}".encode(errors="replace")) for name, value in values.items())
    if size > _MOST_BYTES:
        raise Invalid("the parameters are larger than 4 KiB together. Pass the name of a file instead")


def _pattern(node: Node, _: Context) -> str:
    import regex

    if node.kind == "list":
        raise Invalid("YAML reads [ as the start of a list. Put the pattern in single quotes")
    pattern = kinds.text(node)
    # Compiling writes out each counted repeat, and has no time limit.
    if _size_written_out(pattern) > _LARGEST_PATTERN:
        raise Invalid("its counted repeats make it too large. Use + or * for some of them")
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError, ValueError, KeyError) as error:
        raise Invalid(f"not a regular expression ({error})") from None
    return pattern


def _size_written_out(pattern: str) -> int:
    """At most how long the pattern would be with each counted repeat, such as a{5}, written out."""
    length = len(pattern)
    copies = 1
    for repeated_character, least in re.findall(r"([\]\w.]?)\{0*(\d{1,9})", pattern):
        if repeated_character:
            length += int(least)
        else:  # A group, and those may be nested.
            copies *= max(1, int(least))
    return length * copies


class ParamKeys(Section):
    default = key(
        Kind(lambda node, _: kinds.raw_text(node), kinds.TEXT.schema),
        None,
        "The value if none is given. A job with a timing needs one.",
    )
    pattern = key(
        Kind(_pattern, kinds.TEXT.schema),
        None,
        "A regular expression that the whole value must match, within 0.1 seconds.",
    )
    description = key(kinds.NOTE, "", "A few words for whoever starts the job.")


def _param(name: str, node: Node, context: Context) -> Param:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,199}", name):
        raise Invalid("a parameter is a variable. Name it with letters, digits and _, like ORDER_ID")
    if re.fullmatch(_STEERING, name):
        raise Invalid(f"that variable steers the shell or the programs it starts. Call it JOB_{name}, say")
    if node.kind != "mapping" and not node.is_blank and not node.is_null:
        raise Invalid("write it like {default: unknown}, or {} for one that must be given")
    keys = ParamKeys({}) if node.is_null else ParamKeys.parse(node, context)
    param = Param(keys.default, keys.pattern, keys.description)
    if param.default is not None:
        param.check(param.default)
    return param


def _params(node: Node, context: Context) -> Mapping[str, Param]:
    params = {}
    for name, value in node.entries().items():
        try:
            params[name] = _param(name, value, context)
        except Invalid as error:
            raise bad_entry(node, name, error) from None
    refuse_too_much({name: param.default or "" for name, param in params.items()})
    return params


_PARAM_SCHEMA = {"anyOf": [ParamKeys.schema(), {"type": "null"}]}
PARAMS = Kind(_params, {"type": "object", "additionalProperties": _PARAM_SCHEMA})
