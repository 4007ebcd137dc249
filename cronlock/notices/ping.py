"""One HTTP request, tried again if it may work a moment later. Imported only when a job pings."""

import time
from http.client import HTTPException
from ssl import SSLCertVerificationError
from urllib.error import HTTPError, URLError
from urllib.parse import SplitResult, quote, unquote
from urllib.request import (
    HTTPBasicAuthHandler,
    HTTPPasswordMgrWithPriorAuth,
    ProxyHandler,
    Request,
    build_opener,
    getproxies_environment,
)

from cronlock import __version__
from cronlock.notices.deadline import in_words, trouble_within

_PAUSES = (0.5, 1.0)


def send_ping(url: SplitResult, seconds: float) -> str | None:
    """What went wrong, in words that hold no part of the URL. All the tries together get `seconds`."""
    return trouble_within(seconds, lambda: _keep_trying(url, seconds))


def _keep_trying(url: SplitResult, seconds: float) -> str | None:
    # The first try gets half the time, so that a connection that hangs leaves room for another.
    deadline, patience, pauses = time.monotonic() + seconds, seconds / 2, list(_PAUSES)
    while True:
        try:
            _request(url, patience)
            return None
        except HTTPError as error:
            error.close()
            trouble, may_pass = f"HTTP status {error.code}", error.code in (408, 429) or error.code >= 500
        except (OSError, HTTPException) as error:
            cause = (
                error.reason if isinstance(error, URLError) and isinstance(error.reason, OSError) else error
            )
            trouble, may_pass = in_words(cause, seconds), not isinstance(cause, SSLCertVerificationError)
        if not may_pass or not pauses or (patience := deadline - time.monotonic() - pauses[0]) <= 0:
            return trouble
        time.sleep(pauses.pop(0))


def _request(url: SplitResult, seconds: float) -> None:
    address = url._replace(
        netloc=url.netloc.rpartition("@")[2], path=_ascii(url.path), query=_ascii(url.query)
    ).geturl()
    logins = HTTPPasswordMgrWithPriorAuth()
    if url.username is not None:
        login = unquote(url.username), unquote(url.password or "")
        logins.add_password(None, address, *login, is_authenticated=True)
    # Only the proxy variables: asking macOS for its own settings can crash a process that has forked.
    opener = build_opener(ProxyHandler(getproxies_environment()), HTTPBasicAuthHandler(logins))
    opener.open(Request(address, headers={"User-Agent": f"cronlock/{__version__}"}), timeout=seconds).close()


def _ascii(text: str) -> str:
    return quote(text, safe="%/:@!$&'()*+,;=?")
