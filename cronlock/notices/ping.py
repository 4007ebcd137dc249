"""One HTTP request. Imported only when a job pings."""

from urllib.error import HTTPError, URLError
from urllib.parse import SplitResult, quote, unquote
from urllib.request import HTTPBasicAuthHandler, HTTPPasswordMgrWithPriorAuth, Request, build_opener

from cronlock import __version__


def send_ping(url: SplitResult, seconds: float) -> str | None:
    """What went wrong, in words that hold no part of the URL."""
    address = url._replace(
        netloc=url.netloc.rpartition("@")[2], path=_ascii(url.path), query=_ascii(url.query)
    ).geturl()
    logins = HTTPPasswordMgrWithPriorAuth()
    if url.username is not None:
        login = unquote(url.username), unquote(url.password or "")
        logins.add_password(None, address, *login, is_authenticated=True)
    request = Request(address, headers={"User-Agent": f"cronlock/{__version__}"})
    try:
        build_opener(HTTPBasicAuthHandler(logins)).open(request, timeout=seconds).close()
    except HTTPError as error:
        error.close()
        return f"HTTP status {error.code}"
    except URLError as error:
        return getattr(error.reason, "strerror", None) or type(error.reason).__name__
    return None


def _ascii(text: str) -> str:
    return quote(text, safe="%/:@!$&'()*+,;=?")
