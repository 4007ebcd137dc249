"""One HTTP request. Imported only when there is one to make."""

import json
from http.client import HTTPException, HTTPResponse
from urllib.error import HTTPError, URLError
from urllib.parse import SplitResult, quote, unquote
from urllib.request import (
    HTTPBasicAuthHandler,
    HTTPPasswordMgrWithPriorAuth,
    HTTPRedirectHandler,
    ProxyHandler,
    Request,
    build_opener,
    getproxies_environment,
)

from cronlock import __version__
from cronlock.notices.deadline import in_words, send_within


class _NoRedirects(HTTPRedirectHandler):
    """A redirected POST becomes a GET without its body, whose success would pass for an arrival."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def post_json(
    url: SplitResult, fields: object, seconds: float, authorization: str | None = None
) -> str | None:
    """Send the fields. Returns what went wrong, in words that hold no part of the URL, or None."""

    def post() -> str | None:
        try:
            request(url, seconds, json.dumps(fields).encode(), authorization).close()
        except HTTPError as error:
            error.close()
            if error.code < 400:
                return f"HTTP status {error.code}, and redirects are not followed"
            return f"HTTP status {error.code}"
        except (OSError, HTTPException) as error:
            return in_words(cause_of(error), seconds)
        return None

    return send_within(seconds, post)


def request(
    url: SplitResult,
    seconds: float,
    body: bytes | None = None,
    authorization: str | None = None,
    content_type: str = "application/json",
) -> HTTPResponse:
    """A GET, or with `body` a POST. A login in the URL is sent as basic authentication.

    The caller closes the response.
    """
    _login, _, host = url.netloc.rpartition("@")
    address = url._replace(netloc=host, path=_ascii(url.path), query=_ascii(url.query)).geturl()
    logins = HTTPPasswordMgrWithPriorAuth()
    if url.username is not None:
        login = unquote(url.username), unquote(url.password or "")
        logins.add_password(None, address, *login, is_authenticated=True)
    headers = {"User-Agent": f"cronlock/{__version__}"}
    if body:
        headers["Content-Type"] = content_type
    if authorization:
        headers["Authorization"] = authorization
    # Only the proxy variables: asking macOS for its own settings can crash a process that has forked.
    opener = build_opener(
        ProxyHandler(getproxies_environment()),
        HTTPBasicAuthHandler(logins),
        _NoRedirects if body else HTTPRedirectHandler,
    )
    response: HTTPResponse = opener.open(Request(address, body, headers), timeout=seconds)
    return response


def cause_of(error: Exception) -> Exception:
    """The system's error, if urllib has wrapped one."""
    if isinstance(error, URLError) and isinstance(error.reason, OSError):
        return error.reason
    return error


def _ascii(text: str) -> str:
    return quote(text, safe="%/:@!$&'()*+,;=?")
