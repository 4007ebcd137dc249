"""How each outcome looks, and which one shows when two fall on the same spot."""

from typing import NamedTuple

from cronlock.records.run import Outcome, Run


class Mark(NamedTuple):
    # Also the name of its class in the page's style sheet.
    name: str
    words: str
    # The higher covers the lower.
    rank: int
    colour: str | None
    # The cell in which a run starts, then for a bar the cells that follow.
    glyphs: str
    ascii_glyphs: str


_KNOWN: dict[str, Mark] = {
    Outcome.SUCCEEDED: Mark("succeeded", "succeeded", 5, "green", "●━", "o="),
    Outcome.MARKED_DONE: Mark("marked", "marked done", 5, "green", "d", "d"),
    Outcome.RUNNING: Mark("running", "running", 6, "cyan", "►┅", ">~"),
    Outcome.FAILED: Mark("failed", "failed", 11, "red", "Xx", "Xx"),
    Outcome.TIMED_OUT: Mark("timed-out", "timed out", 10, "red", "Tt", "Tt"),
    Outcome.DIED: Mark("died", "died, end unknown", 9, "magenta", "?", "?"),
    Outcome.BACKEND_ERROR: Mark("backend-error", "backend error", 8, "red", "!", "!"),
    Outcome.SKIPPED_OTHER_SERVER: Mark("elsewhere", "skipped: other server", 1, None, "·", "."),
    Outcome.SKIPPED_RUNNING: Mark("blocked", "skipped: still running", 3, "yellow", "○", "-"),
    Outcome.SKIPPED_FILTER: Mark("filtered", "skipped: filter", 2, None, "f", "f"),
    Outcome.SKIPPED_PAUSED: Mark("paused", "skipped: paused", 4, "yellow", "p", "p"),
    Outcome.SKIPPED_LATE: Mark("late", "skipped: late", 4, "yellow", "L", "L"),
    Outcome.SKIPPED_NEEDS: Mark("needs", "skipped: needs", 4, "yellow", "n", "n"),
    Outcome.WAITING: Mark("waiting", "waiting", 3, "cyan", "w", "w"),
    Outcome.MISSED: Mark("missed", "missed", 7, "red", "M", "M"),
}
# From a server that runs a later release.
_OTHER = Mark("other", "other outcome", 4, None, "*+", "*+")

MARKS = [*_KNOWN.values(), _OTHER]


def mark_of(run: Run) -> Mark:
    return _KNOWN.get(run.outcome, _OTHER)
