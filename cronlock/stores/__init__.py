"""One module for each URL scheme, named after it, with a `Store` subclass called `STORE`."""

import importlib
import os

from cronlock.errors import Invalid
from cronlock.stores._base import TIMEOUT, PartlyWritten, Store, StoreFacts, Write, Writes
from cronlock.stores._url import address_in, password_in, unknown_scheme

__all__ = [
    "TIMEOUT",
    "PartlyWritten",
    "Store",
    "StoreFacts",
    "Write",
    "Writes",
    "open_store",
    "password_in",
    "place_of",
    "store_module",
]

_OTHER_SPELLINGS = {
    **dict.fromkeys(["rediss", "valkey", "valkeys", "unix"], "redis"),
    **dict.fromkeys(["postgres", "postgis", "pgsql"], "postgresql"),
    **dict.fromkeys(["mariadb", "mysql2"], "mysql"),
    **dict.fromkeys(["memcache", "pymemcache"], "memcached"),
}


def store_module(url: str) -> str:
    """The module that serves this URL, found without importing a driver."""
    name = _family_of(url)
    known = _store_modules()
    if "://" not in url or name not in known:
        # The URL is not quoted: without a known shape there is no telling which part is a password.
        raise unknown_scheme(known)
    return name


def place_of(url: str) -> object:
    """The same for two URLs that differ only in how they log in and connect. It takes any text."""
    return _family_of(url), address_in(url)


def _family_of(url: str) -> str:
    scheme = url.partition("://")[0]
    family = scheme.lower().partition("+")[0]
    return _OTHER_SPELLINGS.get(family, family)


def _store_modules() -> list[str]:
    files = [file for file in os.listdir(__path__[0]) if file.endswith(".py") and not file.startswith("_")]
    return sorted(file.removesuffix(".py") for file in files)


def open_store(url: str, timeout: float = TIMEOUT) -> Store:
    """The store for this URL, not yet connected.

    `timeout` is the seconds that the driver may wait to connect, and again for each reply.
    """
    name = store_module(url)
    try:
        module = importlib.import_module(f"{__name__}.{name}")
    except ImportError as error:
        raise Invalid(
            f"the {name} backend needs a driver that is not installed ({error.name or error}). "
            f"Install cronlock with its '{name}' extra: pip install '.[{name}]' in its source folder"
        ) from None
    store: Store = module.STORE(url, timeout)
    return store
