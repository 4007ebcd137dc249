"""From a MySQL URL, as a provider or a framework writes it, to PyMySQL's settings."""

import ssl
from typing import Any

from cronlock.errors import Invalid
from cronlock.stores._connected import require_readable
from cronlock.stores._url import FLAGS, POOL_OPTIONS, Url, parse_url

TLS_FILES = ["ssl_ca", "ssl_cert", "ssl_key"]

_EXAMPLE = "mysql://user:password@host:3306/database"
_SCHEMES = ["mysql", "mariadb", "mysql2"]
_IGNORED = [*POOL_OPTIONS, "collation", "timezone", "parsetime", "connect_timeout", "read_timeout"]
_SPELLINGS = {"sslmode": "ssl_mode", "sslca": "ssl_ca", "socket": "unix_socket"}

# From the weakest to the strictest.
_MODES = ["disabled", "preferred", "required", "verify_ca", "verify_identity"]


def _flag(if_true: str, if_false: str) -> dict[str, str]:
    """The mode that each spelling of true and false stands for."""
    return {word: if_true if is_true else if_false for word, is_true in FLAGS.items()}


# Each client has its own way to ask for a mode.
_MODE_OPTIONS = {
    "ssl_mode": {mode: mode for mode in _MODES},
    "ssl": {**_flag("verify_identity", "disabled"), '{"rejectunauthorized":true}': "verify_identity"},
    "tls": {**_flag("verify_identity", "disabled"), "skip-verify": "required", "preferred": "preferred"},
    "sslaccept": {"strict": "verify_identity", "accept_invalid_certs": "required"},
    "ssl_disabled": _flag("disabled", "preferred"),
    "ssl_verify_cert": _flag("verify_ca", "preferred"),
    "ssl_verify_identity": _flag("verify_identity", "preferred"),
    "ssl_check_hostname": _flag("verify_identity", "preferred"),
}


def parse(text: str) -> Url:
    options = ["unix_socket", "user", "password", *TLS_FILES, *_MODE_OPTIONS]
    return parse_url(text, _EXAMPLE, _SCHEMES, options, _IGNORED, _SPELLINGS, any_driver=True)


def tls_mode(url: Url) -> str:
    """The strictest mode that any option asks for."""
    asked = _modes_asked_for(url)
    mode = max(asked, key=_MODES.index, default="preferred")
    if "disabled" in asked and mode != "disabled":
        raise Invalid("the backend URL turns TLS off with one option, and on with another. Remove one")
    if mode == "verify_ca" and "ssl_ca" not in url.options:
        raise Invalid("the backend URL asks to verify the CA, so it must name the CA's file: add ssl_ca=PATH")
    return mode


def _modes_asked_for(url: Url) -> list[str]:
    """Those that the options name, and those that the TLS files imply."""
    asked = [url.choice(name, modes) for name, modes in _MODE_OPTIONS.items() if name in url.options]
    if "ssl_ca" in url.options:
        asked.append("verify_ca" if asked else "verify_identity")
    if "ssl_cert" in url.options or "ssl_key" in url.options:
        asked.append("required")
    return asked


def tls_settings(url: Url, mode: str) -> dict[str, Any]:
    if mode in ("disabled", "preferred"):
        return {"ssl_disabled": mode == "disabled"}
    require_readable(url.options, TLS_FILES)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = mode == "verify_identity"
    if mode == "required":
        context.verify_mode = ssl.CERT_NONE
    elif "ssl_ca" in url.options:
        context.load_verify_locations(url.options["ssl_ca"])
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # The file may hold an intermediate CA.
    else:
        context.load_default_certs()
    if "ssl_cert" in url.options:
        context.load_cert_chain(url.options["ssl_cert"], url.options.get("ssl_key"))
    return {"ssl": context}
