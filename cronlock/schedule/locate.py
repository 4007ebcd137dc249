"""Where the schedule file is."""

import os

from cronlock.errors import Invalid


class NoSchedule(Invalid):
    """No file was named, and none is in the usual places."""


def candidates(given: str | None) -> list[str]:
    """The paths at which the file may be, in order."""
    if named := given or os.environ.get("CRONLOCK_SCHEDULE"):
        return [os.path.expanduser(named)]
    folders = [".", os.path.expanduser("~/.config/cronlock"), "/etc/cronlock"]
    return [os.path.join(folder, f"schedule.{suffix}") for folder in folders for suffix in ("yaml", "yml")]


def locate(given: str | None) -> str:
    """The path of the file. One that was named is returned even if it does not exist."""
    places = candidates(given)
    if len(places) == 1:
        return places[0]
    for place in places:
        # A dangling link is a broken deploy, not a reason to run some other schedule.
        if os.path.lexists(place):
            return os.path.normpath(place)
    searched = "".join(f"\n  {place} (or .yml)" for place in places if place.endswith(".yaml"))
    raise NoSchedule(
        f"no schedule file. Looked for:{searched}\nCreate one, or name it with -c PATH or CRONLOCK_SCHEDULE"
    )
