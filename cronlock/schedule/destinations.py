"""Where a job's output and news go: the keys `output`, `ping`, `email` and `smtp`."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import TypeVar
from urllib.parse import SplitResult, parse_qsl, urlsplit

from cronlock.errors import Invalid
from cronlock.machine import is_loopback
from cronlock.schedule import kinds
from cronlock.schedule.document import Node
from cronlock.schedule.keys import Context, Kind, Section, key, required
from cronlock.schedule.run_variables import RUN_VARIABLES, fill_path, fill_url, names_in
from cronlock.text import listed, quoted

_Mail = TypeVar("_Mail", bound=Section)


def _url(text: str, example: str, *schemes: str) -> SplitResult:
    has_blanks_or_controls = re.search(r"[\0- \x7f]", text)
    with suppress(ValueError):  # Reading the port raises it too.
        url = urlsplit(text)
        if url.scheme in schemes and url.hostname and url.port != 0 and not has_blanks_or_controls:
            return url
    raise Invalid(f"not a valid URL. Write it like {example}, without spaces")


def _http_url(node: Node, context: Context) -> SplitResult:
    return _url(kinds.expand(node, context), "https://host/path", "http", "https")


def _ping_url(node: Node, context: Context) -> SplitResult:
    url = _url(kinds.expand(node, context, keep=RUN_VARIABLES), "https://host/path", "http", "https")
    if names := names_in(url.netloc):
        raise Invalid(f"${{{names[0]}}} cannot be part of the host or the login. Move it to the path")
    return url


def _output_path(node: Node, context: Context) -> str:
    for name in names_in(node.text):
        if name not in RUN_VARIABLES:
            raise Invalid(f"a path cannot have ${{{name}}}. Write {listed(RUN_VARIABLES, 'or')}")
    return kinds.PATH.parse(node, context)


def _smtp_url(node: Node, context: Context) -> SplitResult:
    example = "smtp+starttls://user:password@host:587"
    url = _url(kinds.expand(node, context), example, "smtp", "smtps", "smtp+starttls")
    if _verify_option(url) not in ("true", "false"):
        raise Invalid("its option 'verify' must be true or false")
    return url


def _verify_option(smtp: SplitResult) -> str:
    return dict(parse_qsl(smtp.query)).get("verify", "true").lower()


def needs_verified_tls(smtp: SplitResult) -> bool:
    """Whether this mail server gets nothing until it has shown a certificate that can be trusted."""
    if _verify_option(smtp) == "false":
        return False
    login_leaves_machine = bool(smtp.username) and not is_loopback(smtp.hostname or "")
    return smtp.scheme != "smtp" or login_leaves_machine


def _addresses(node: Node, _: Context) -> tuple[str, ...]:
    addresses = kinds.texts(node)
    for address in addresses:
        if "://" in address:  # It is not quoted, because it may hold a password.
            raise Invalid("expected a mail address, not a URL. The mail server's URL goes under 'smtp'")
        if not re.fullmatch(r"\w[\w.+=%'-]*(@[\w.-]+)?", address):
            raise Invalid(f"{quoted(address)} is not a mail address. Write it like ops@example.com, or root")
    return addresses


HTTP_URL = Kind(_http_url, {"type": "string"}, secret=True)
_PING_URL = Kind(_ping_url, HTTP_URL.schema, secret=True)
_OUTPUT_PATH = Kind(_output_path, kinds.PATH.schema)
ADDRESSES = Kind(_addresses, kinds.TEXTS.schema)


class Output(Section):
    path = required(_OUTPUT_PATH, "The file that takes stdout and stderr.")
    append = key(kinds.FLAG, True, "With false, each run overwrites the file.")

    @property
    def overwrites_a_file(self) -> bool:
        return not self.append and not self.path.startswith("/dev/")

    def filled(self, values: Mapping[str, str]) -> "Output":
        return Output({"path": fill_path(self.path, values), "append": self.append})


class Ping(Section):
    before = key(_PING_URL, None, "Requested before the job.")
    after = key(_PING_URL, None, "Requested after the job, whatever its outcome.")
    on_success = key(_PING_URL, None, "Requested after a success.")
    on_failure = key(_PING_URL, None, "Requested after a failure.")

    # The URL, if `ping` is a single one and not a mapping.
    healthcheck: SplitResult | None = None

    @property
    def paths_and_queries(self) -> list[str]:
        """Of each URL, the part in which a run's variables are filled in."""
        return [f"{url.path}?{url.query}" for url in vars(self).values()]

    def filled(self, values: Mapping[str, str]) -> "Ping":
        return Ping({name: fill_url(url, values) for name, url in vars(self).items()})


class Email(Section):
    to = required(ADDRESSES, "Who gets the mail.")
    on = key(
        kinds.choice("failure", "output", "always"),
        "failure",
        "Send it after a `failure`, any `output`, or `always`.",
    )
    from_ = key(ADDRESSES, None, "The sender's address.")


class AlertEmail(Section):
    to = required(ADDRESSES, "Who gets the alert.")
    from_ = key(
        ADDRESSES, None, "The sender's address. SES and SendGrid take only one that you have verified."
    )


def _output(node: Node, context: Context) -> Output:
    if node.kind == "mapping":
        return Output.parse(node, context)
    return Output({"path": _output_path(node, context)})


def _ping(node: Node, context: Context) -> Ping:
    if node.kind == "mapping":
        return Ping.parse(node, context)
    return Ping({"healthcheck": _ping_url(node, context)})


def _email(section: type[_Mail]) -> Kind[_Mail]:
    def parse(node: Node, context: Context) -> _Mail:
        if node.kind == "mapping":
            return section.parse(node, context)
        return section({"to": _addresses(node, context)})

    return Kind(parse, {"anyOf": [ADDRESSES.schema, section.schema()]})


OUTPUT = Kind(_output, {"anyOf": [kinds.PATH.schema, Output.schema()]})
PING = Kind(_ping, {"anyOf": [HTTP_URL.schema, Ping.schema()]}, secret=True)
EMAIL = _email(Email)
ALERT_EMAIL = _email(AlertEmail)
SMTP = Kind(_smtp_url, {"type": "string"}, secret=True)
