"""A job with `for_each` as a whole: "197 succeeded, 3 failed: acme, globex and initech"."""

from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from cronlock.reports.repairs import repair_commands
from cronlock.reports.status import STATES, TROUBLE, JobState
from cronlock.reports.words import MOST_NAMED, some_of
from cronlock.slots.states import ON_PURPOSE, SlotStatus

# The headings under which items are counted, in the order in which they are given. Under the second kind,
# the items are named too.
_ONLY_COUNTED = ["succeeded", "marked as done", "running", "waiting", "disabled", "with no run"]
_NAMED = ["skipped", "paused", "blocked", "missed", "with an error", "failed"]
# A job's other states are their own headings.
_HEADING_OF_JOB_STATE = {
    "fine": "succeeded",
    "owed": "waiting",
    "new": "with no run",
    "failing": "failed",
    "broken": "with an error",
}
_HEADING_OF_SLOT_STATUS: dict[str, str] = {
    **dict.fromkeys(ON_PURPOSE, "skipped"),
    SlotStatus.PAUSED: "paused",
    SlotStatus.SUCCEEDED: "succeeded",
    SlotStatus.MARKED_DONE: "marked as done",
    SlotStatus.RUNNING: "running",
    SlotStatus.WAITING: "waiting",
    SlotStatus.OWED: "waiting",
    SlotStatus.BLOCKED: "blocked",
    SlotStatus.MISSED: "missed",
    SlotStatus.ROLLED_BACK: "missed",
    SlotStatus.FAILED: "failed",
    SlotStatus.DIED: "failed",
    SlotStatus.NOT_STARTED: "failed",
}


class Group(NamedTuple):
    """How a job with `for_each` stands."""

    name: str
    items: list[JobState]

    @property
    def state(self) -> str:
        """The state of its most urgent item."""
        return min((each.state for each in self.items), key=STATES.index)

    @property
    def in_trouble(self) -> list[JobState]:
        return [each for each in self.items if each.state in TROUBLE]

    @property
    def words(self) -> str:
        return sum_up_states(self.items, prefix_length=len(f"{self.name}/"))

    @property
    def repair_commands(self) -> list[str]:
        return repair_commands(repair for each in self.items for repair in each.repairs)


def with_items_grouped(
    jobs: Iterable[JobState], groups: Container[str] | None = None
) -> list[JobState | Group]:
    """Returns the jobs with each group, or only each of `groups`, in the place of its first item."""
    lines: list[JobState | Group] = []
    # Apart from the lines, because a name of `exec` may be a group's too.
    by_name: dict[str, Group] = {}
    for each in jobs:
        name = each.job.group if each.job else None
        if not name or (groups is not None and name not in groups):
            lines.append(each)
            continue
        if name not in by_name:
            by_name[name] = Group(name, [])
            lines.append(by_name[name])
        by_name[name].items.append(each)
    return lines


def sum_up_states(jobs: Iterable[JobState], prefix_length: int = 0) -> str:
    """Sums up how these jobs stand. Their names are given without the first `prefix_length` characters."""
    return _sum_up({each.name[prefix_length:]: _heading_of(each) for each in jobs})


def sum_up_slots(statuses: Mapping[str, str], names_all: bool = False) -> str:
    """Sums up the status of one slot for each item. With `names_all`, none that needs a person is unnamed."""
    headings = {item: _HEADING_OF_SLOT_STATUS.get(status, "with no run") for item, status in statuses.items()}
    return _sum_up(headings, names_all)


def _heading_of(job: JobState) -> str:
    # An older success must not pass for one in the slot that was skipped.
    if job.was_skipped and job.state in ("fine", "new"):
        return "skipped"
    return _HEADING_OF_JOB_STATE.get(job.state, job.state)


def _sum_up(heading_of: Mapping[str, str], names_all: bool = False) -> str:
    items_under: dict[str, list[str]] = {heading: [] for heading in [*_ONLY_COUNTED, *_NAMED]}
    for item, heading in heading_of.items():
        items_under[heading].append(item)

    text = ""
    separator = ""
    for heading, items in items_under.items():
        if not items:
            continue
        text += f"{separator}{len(items):,} {heading}"
        if names_all or _is_worth_naming(heading, len(items), len(heading_of)):
            most = len(items) if names_all and heading in _NAMED else MOST_NAMED
            text += f": {some_of(items, most=most)}"
            separator = "; "
        else:
            separator = ", "
    return text


def _is_worth_naming(heading: str, items: int, all_items: int) -> bool:
    if heading not in _NAMED:
        return False
    if items <= MOST_NAMED:
        return True
    # Whoever has paused a whole job needs no list of its items.
    return heading not in ("skipped", "paused") and items < all_items
