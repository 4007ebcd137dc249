"""A ping, tried again if it may work a moment later. Imported only when a job pings."""

import time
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


def send_ping(url: SplitResult, seconds: float) -> str | None:
    """Request the URL. Returns what went wrong, in words that hold no part of it, or None.

    All the tries together get `seconds`.
    """
    return send_within(seconds, lambda: _keep_trying(url, seconds))


def _keep_trying(url: SplitResult, seconds: float) -> str | None:
    deadline = time.monotonic() + seconds
    # The first try gets half the time, so that a connection that hangs leaves room for another.
    patience = seconds / 2
    pauses = list(_PAUSES)
    while True:
        try:
            answer = _answer_of(url, patience)
            if answer not in (_NOT_FOUND, _RATE_LIMITED):
                return None
            trouble = f"it was not counted, and the answer was '{answer}'"
            is_temporary = answer == _RATE_LIMITED
        except HTTPError as error:
            error.close()
            trouble = f"HTTP status {error.code}"
            is_temporary = error.code in (408, 429) or error.code >= 500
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


def _answer_of(url: SplitResult, seconds: float) -> str:
    """Requests the URL, and returns how the answer's text begins."""
    with request(url, seconds) as response:
        try:
            return response.read(_LONGEST_ANSWER).decode(errors="replace").strip()
        except (OSError, HTTPException):
            return ""  # The status has come, so the ping has arrived.
