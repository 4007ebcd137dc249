"""A time limit for sending, and words for what went wrong that give no secret away."""

from collections.abc import Callable

from cronlock.text import duration
from cronlock.threads import within


class PartlyRefused(str):
    """The trouble with a mail that some of its addresses did get. Sending it again would repeat it."""

    # The addresses that were refused only for now.
    deferred: list[str]

    def __new__(cls, words: str, deferred: list[str]) -> "PartlyRefused":
        trouble = super().__new__(cls, words)
        trouble.deferred = deferred
        return trouble


def send_within(seconds: float, send: Callable[[], str | None]) -> str | None:
    """Call `send` with a hard deadline. Returns what went wrong, or None.

    A socket's timeout would cover neither the name lookup nor a reply that drips.
    """
    try:
        return within(seconds + 0.5, send)
    except Exception as error:
        return in_words(error, seconds)


def in_words(error: BaseException, seconds: float) -> str:
    """The error for a message. It takes only the system's own words: a library's may quote the URL."""
    if isinstance(error, TimeoutError) or isinstance(error.__context__, TimeoutError):
        return f"no answer in {duration(seconds)}"
    if isinstance(error, ConnectionError) and not error.strerror:
        return "the server closed the connection"
    return getattr(error, "strerror", None) or type(error).__name__
