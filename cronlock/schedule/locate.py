"""Where the schedule file is."""

import os

from cronlock.errors import Invalid


class NoSchedule(Invalid):
    pass


def candidates(given: str | None) -> list[str]:
    if named := given or os.environ.get("CRONLOCK_SCHEDULE"):
        return [os.path.expanduser(named)]
    folders = [".", os.path.expanduser("~/.config/cronlock"), "/etc/cronlock"]
    return [os.path.join(folder, f"schedule.{suffix}") for folder in folders for suffix in ("yaml", "yml")]


def locate(given: str | None) -> str:
    places = candidates(given)
    if len(places) == 1:
        return places[0]
    for place in places:
        # A dangling link is a broken deploy, not a reason to run some other schedule.
        if os.path.lexists(place):
            return os.path.normpath(place)
    looked = "".join(f"\n  {place} (or .yml)" for place in places[::2])
    raise NoSchedule(
        f"no schedule file. Looked for:{looked}\nCreate one, or name it with -c PATH or CRONLOCK_SCHEDULE"
    )
