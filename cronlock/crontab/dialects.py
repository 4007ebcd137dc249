"""Lines that the various crons read differently, and what `import` says about them."""

import re
from collections.abc import Iterator

from cronlock.crontab.lines import Entry

_DAYS = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"]


def differences(entry: Entry) -> Iterator[str]:
    signs = re.findall(r"\\.|%", entry.text)
    if "%" in signs:
        yield (
            "its command ends at the first %, and the rest becomes its input, as in Debian's cron and "
            "cronie. BusyBox runs the whole line. For that, write each % as \\% and import again"
        )
        signs = signs[: signs.index("%")]
    if "\\\\" in signs:
        yield (
            "each \\\\ in its command becomes \\, as in Debian's cron. cronie and BusyBox keep both. "
            "If you come from one of those, put the second back in the job's command"
        )
    if _has_backward_range(entry.timing):
        yield "a range runs backwards. Debian's cron never matches such a range; cronlock wraps around"
    if entry.is_unlogged:
        yield "the leading - is dropped. It keeps cronie from logging the line; cronlock records every job"
    if entry.group:
        yield f"the group after the user's name is dropped. The job runs with {entry.user}'s own groups"


def _has_backward_range(timing: str) -> bool:
    for number, day in enumerate(_DAYS):
        timing = timing.lower().replace(day, str(number))
    return any(int(first) > int(last) for first, last in re.findall(r"(\d+)-(\d+)", timing))
