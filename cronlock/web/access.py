"""Where the web view listens, and whom it answers."""

import hmac
import os
import re
import socket
from typing import NamedTuple

from cronlock.errors import Invalid
from cronlock.machine import is_loopback

_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9._-]+))(?::(?P<port>[0-9]{1,5}))?")


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str) -> Address:
    match = _HOST_AND_PORT.fullmatch(text.strip().lower())
    if not match or not match["port"]:
        raise Invalid("expected a host and a port, like 127.0.0.1:8642 or [::1]:8642")
    port = int(match["port"])
    if port > 65535:
        raise Invalid("the port must be 65535 or less")
    return Address(match["ipv6"] or match["name"], port)


def names_loopback(host_header: str) -> bool:
    """Whether a request's Host header has a loopback name."""
    match = _HOST_AND_PORT.fullmatch(host_header.lower())
    return match is not None and is_loopback(match["ipv6"] or match["name"])


def is_password(given: str | None, password: str) -> bool:
    return hmac.compare_digest((given or "").encode(), os.fsencode(password))


def listen_on(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server(address, family=family)
    except (OSError, TypeError) as error:  # A name with a label that is too long is a TypeError.
        cause = re.sub(r"^\[Errno -?\d+\] | \(while attempting.*", "", str(error))
        raise Invalid(f"cannot listen on {address}: {cause}. Choose another address with --listen") from None
