"""A ping, tried again if it may work a moment later. Imported only when a job pings."""

import time
from http import HTTPStatus
from http.client import HTTPException
from ssl import SSLCertVerificationError
from urllib.error import HTTPError
from urllib.parse import SplitResult

from cronlock.notices.deadline import in_words, send_within
from cronlock.notices.http import cause_of, request

_PAUSES = (0.5, 1.0)
# Healthchecks answers with status 200 also when it has not counted the ping. Only the text says so.
_NOT_FOUND = "OK (not found)"
_RATE_LIMITED = "OK (rate limited)"
_LONGEST_ANSWER = 32


def send_ping(url: SplitResult, seconds: float, text: str | None = None) -> str | None:
    """Request the URL, or post the text. Returns what went wrong, in words without the URL, or None.

    All the tries together get `seconds`.
    """
    return send_within(seconds, lambda: _keep_trying(url, seconds, text))


def _keep_trying(url: SplitResult, seconds: float, text: str | None) -> str | None:
    deadline = time.monotonic() + seconds
    # The first try gets half the time, so that a connection that hangs leaves room for another.
    patience = seconds / 2
    pauses = list(_PAUSES)
    while True:
        try:
            answer = _answer_of(url, patience, text)
            if answer not in (_NOT_FOUND, _RATE_LIMITED):
                return None
            trouble = f"it was not counted, and the answer was '{answer}'"
            is_temporary = answer == _RATE_LIMITED
        except HTTPError as error:
            error.close()
            trouble = f"HTTP status {error.code}"
            is_temporary = error.code in (408, 429) or error.code >= 500
            if text and (error.code == HTTPStatus.NOT_IMPLEMENTED or not is_temporary):
                # The ping counts for more than its text, and a redirect or a proxy may need a GET.
                text = None
                continue
        except (OSError, HTTPException) as error:
            cause = cause_of(error)
            trouble = in_words(cause, seconds)
            is_temporary = not isinstance(cause, SSLCertVerificationError)
        if not is_temporary or not pauses:
            return trouble
        pause = pauses.pop(0)
        patience = deadline - time.monotonic() - pause
        if patience <= 0:
            return trouble
        time.sleep(pause)


def _answer_of(url: SplitResult, seconds: float, text: str | None) -> str:
    """Requests the URL, and returns how the answer's text begins."""
    body = text.encode(errors="replace") if text else None
    with request(url, seconds, body, content_type="text/plain; charset=utf-8") as response:
        try:
            return response.read(_LONGEST_ANSWER).decode(errors="replace").strip()
        except (OSError, HTTPException):
            return ""  # The status has come, so the ping has arrived.
