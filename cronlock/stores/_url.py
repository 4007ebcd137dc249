"""Backend URLs, taken apart. No message quotes one: in a malformed URL any part may be the password."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple, TypeVar
from urllib.parse import unquote

from cronlock.errors import Invalid

_SHAPE = re.compile(
    r"(?P<scheme>[^:]+)://(?:(?P<login>[^/?#]*)@)?(?P<hosts>[^/?#@]*)"
    r"(?P<path>/[^?#@]*)?(?:\?(?P<query>[^#@]*))?"
)
_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[\w:.%]+)\]|(?P<name>[\w.%-]*))(?::(?P<port>[0-9]{1,5}))?")
_SECRET_OPTION = re.compile("password|secret|scram_.*_key", re.IGNORECASE)

T = TypeVar("T")
Address = tuple[str, int]

FLAGS = dict.fromkeys(["true", "yes", "on", "1"], True) | dict.fromkeys(["false", "no", "off", "0"], False)
# What frameworks add for their own pools and texts. None of it bears on locks or on TLS.
POOL_OPTIONS = ["pool", "pool_size", "pool_timeout", "connection_limit", "max_connections", "reconnect"]
POOL_OPTIONS += ["timeout", "socket_timeout", "charset", "encoding", "serverversion"]


class Url(NamedTuple):
    scheme: str
    user: str
    password: str
    hosts: list[tuple[str, int | None]]
    path: str
    options: dict[str, str]
    # A good URL of this kind, for messages.
    example: str

    def malformed(self, problem: str) -> Invalid:
        return _malformed(problem, self.example)

    def addresses(self, default_port: int) -> list[Address]:
        if not self.hosts:
            raise self.malformed("names no host")
        return [(host, port or default_port) for host, port in self.hosts]

    def address(self, default_port: int) -> Address:
        if len(self.hosts) > 1:
            raise self.malformed("names several hosts, but this backend takes one")
        return self.addresses(default_port)[0]

    def database(self) -> str:
        name = self.path.strip("/")
        if not name or "/" in name:
            raise self.malformed("needs the name of a database as its path")
        return name

    def choice(self, option: str, meanings: Mapping[str, T]) -> T:
        """What the option's value means. It must be one of the words in `meanings`."""
        word = self.options[option].lower()
        if word not in meanings:
            raise Invalid(f"the backend URL's option '{option}' must be one of {', '.join(meanings)}")
        return meanings[word]

    def redact(self, said: object) -> str:
        """What a driver said, on one line and without the passwords, which some servers echo."""
        text = str(said)
        in_options = [value for name, value in self.options.items() if _SECRET_OPTION.search(name)]
        for secret in [self.password, *in_options]:
            if secret:
                text = text.replace(secret, "***")
        return " ".join(text.split()).rstrip(".")


def password_in(url: str) -> str | None:
    """The login's password or, failing that, one in an option. It makes the best of a malformed URL."""
    scheme, _, rest = url.partition("://")
    if scheme.lower() in ("file", "sqlite"):
        return None
    if shape := _SHAPE.fullmatch(url):
        login = shape["login"] or ""
    else:
        login, _, _ = (rest or url).rpartition("@")
    _, _, password = login.partition(":")
    if password:
        return unquote(password)
    _, _, query = rest.partition("?")
    for pair in query.split("&"):
        name, _, value = pair.partition("=")
        if value and _SECRET_OPTION.search(name):
            return unquote(value)
    return None


def address_in(url: str) -> tuple[str, list[str]]:
    """The URL without its scheme and its login, and those of its options that can name a place."""
    address, _, query = url.split("://", 1)[-1].partition("?")
    options = [pair for pair in query.split("&") if pair and not _says_how_to_connect(pair)]
    return address.rpartition("@")[2].rstrip("/"), sorted(options)


def _says_how_to_connect(option: str) -> bool:
    name = option.partition("=")[0].lower()
    return bool(name in POOL_OPTIONS or _SECRET_OPTION.search(name) or re.search("ssl|tls|timeout", name))


def parse_url(
    text: str,
    example: str,
    schemes: Collection[str],
    options: Collection[str] = (),
    ignored: Collection[str] = (),
    spellings: Mapping[str, str] | None = None,
    any_driver: bool = False,
    bare_port: bool = False,
) -> Url:
    """Take the URL apart, or raise `Invalid`.

    `options` are kept, `ignored` ones are dropped, and any other is refused. `spellings` are other names for
    them. `any_driver` allows a scheme such as mysql+pymysql, and `bare_port` a port without a host.
    """
    shape = _SHAPE.fullmatch(text)
    if not shape:
        raise Invalid(
            "the backend URL has a / ? # or @ where it cannot stand. In a password, a path or an option, "
            "write / as %2F, ? as %3F, # as %23, @ as %40 and % as %25"
        )
    if "\0" in unquote(text):  # A C driver would stop reading there.
        raise _malformed("has a NUL in it", example)
    parts = shape.groupdict(default="")
    scheme = parts["scheme"].lower()
    if any_driver:
        scheme, _, _driver = scheme.partition("+")
    if scheme not in schemes:
        raise unknown_scheme(schemes)
    user, _, password = parts["login"].partition(":")
    hosts = []
    if parts["hosts"]:
        hosts = [_parse_host(host, example, bare_port) for host in parts["hosts"].split(",")]
    given = _parse_options(parts["query"], options, ignored, spellings or {})
    return Url(scheme, unquote(user), unquote(password), hosts, unquote(parts["path"]), given, example)


def unknown_scheme(known: Collection[str]) -> Invalid:
    starts = ", ".join(f"{scheme}://" for scheme in known)
    return Invalid(f"the backend URL must start with one of {starts}")


def parse_local_path(text: str, scheme: str, example: str) -> str:
    """The absolute path in a URL that has no host and no options."""
    given_scheme, _, rest = text.partition("://")
    if given_scheme.lower() != scheme or not rest.startswith("/"):
        raise _malformed("needs an absolute path, so three slashes", example)
    if "?" in rest:
        raise _malformed("takes no options (a ? in the path is %3F)", example)
    path = unquote(rest, errors="surrogateescape")
    if "\0" in path:
        raise _malformed("has a NUL in its path", example)
    return path


def _parse_host(text: str, example: str, bare_port: bool) -> tuple[str, int | None]:
    address = _ADDRESS.fullmatch(text)
    lacks_host = not text or (text.startswith(":") and not bare_port)
    if address and not lacks_host:
        host = unquote(address["ipv6"] or address["name"])
        port = int(address["port"]) if address["port"] else None
        if port is None or 0 < port < 65536:
            return host, port
    raise _malformed("has a host or a port that is not valid", example)


def _parse_options(
    query: str, known: Collection[str], ignored: Collection[str], spellings: Mapping[str, str]
) -> dict[str, str]:
    options: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        written, _, value = pair.partition("=")
        name = written.lower().replace("-", "_")
        name = spellings.get(name, name)
        if name in ignored:
            continue
        if name not in known:
            # After a password with an unescaped &, this "name" is the rest of that password.
            follows_a_password = any(_SECRET_OPTION.search(earlier) for earlier in options)
            shown = "" if follows_a_password else f" '{written}'"
            raise Invalid(f"the backend URL has an unknown option{shown}. {_advice_on_option(name, known)}")
        if name in options or not value:
            raise Invalid(f"the backend URL must give its option '{written}' once, with a value")
        options[name] = unquote(value)
    return options


def _advice_on_option(unknown: str, known: Collection[str]) -> str:
    from difflib import get_close_matches

    if nearest := get_close_matches(unknown, known, n=1, cutoff=0.75):
        return f"Did you mean '{nearest[0]}'?"
    if len(known) > 20:
        return "Remove it, or look up its name in docs/reference/backends.md"
    return f"It takes {', '.join(sorted(known)) or 'none'}"


def _malformed(problem: str, example: str) -> Invalid:
    return Invalid(f"the backend URL {problem}. Write it like {example}")
