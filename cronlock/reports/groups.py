"""A job with `for_each` as a whole: "197 succeeded, 3 failed: acme, globex and initech"."""

from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from cronlock.reports.repairs import repair_commands
from cronlock.reports.status import STATES, TROUBLE, JobState
from cronlock.reports.words import MOST_NAMED, some_of
from cronlock.slots.states import ON_PURPOSE, Fate

# In the order in which they are given. Those from `skipped` on are named.
_FINE = ["succeeded", "marked as done", "running", "waiting", "disabled", "with no run"]
_NAMED = ["skipped", "paused", "blocked", "missed", "with an error", "failed"]
_OF_STATE = {"fine": "succeeded", "owed": "waiting", "new": "with no run"}
_OF_STATE |= {"failing": "failed", "broken": "with an error"}
_OF_FATE: dict[str, str] = {
    **dict.fromkeys(ON_PURPOSE, "skipped"),
    **{fate: str(fate) for fate in (Fate.SUCCEEDED, Fate.RUNNING, Fate.PAUSED, Fate.BLOCKED)},
    **dict.fromkeys([Fate.WAITING, Fate.OWED], "waiting"),
    **dict.fromkeys([Fate.MISSED, Fate.DOUBTED], "missed"),
    **dict.fromkeys([Fate.FAILED, Fate.DIED, Fate.NOT_STARTED], "failed"),
    Fate.MARKED_DONE: "marked as done",
}


class Group(NamedTuple):
    name: str
    items: list[JobState]

    @property
    def state(self) -> str:
        """That of its most urgent item."""
        return min((each.state for each in self.items), key=STATES.index)

    @property
    def in_trouble(self) -> list[JobState]:
        return [each for each in self.items if each.state in TROUBLE]

    @property
    def words(self) -> str:
        return sum_up_states(self.items, len(self.name) + 1)

    @property
    def repair_commands(self) -> list[str]:
        return repair_commands(repair for each in self.items for repair in each.repairs)


def together(jobs: Iterable[JobState], groups: Container[str] | None = None) -> list[JobState | Group]:
    """Each job with `for_each`, or only each of `groups`, takes the place of its items."""
    found: dict[str, JobState | Group] = {}
    for each in jobs:
        name = each.job and each.job.group
        if name and (groups is None or name in groups):
            group = found.setdefault(name, Group(name, []))
            assert isinstance(group, Group)
            group.items.append(each)
        else:
            found[each.name] = each
    return list(found.values())


def sum_up_states(jobs: Iterable[JobState], prefix_length: int = 0) -> str:
    return _sum_up({each.name[prefix_length:]: _state_in_words(each) for each in jobs})


def _state_in_words(job: JobState) -> str:
    # An older success must not pass for one in the slot that was skipped.
    is_skipped = job.was_skipped and job.state in ("fine", "new")
    return "skipped" if is_skipped else _OF_STATE.get(job.state, job.state)


def sum_up_fates(fates: Mapping[str, str], names_all: bool = False) -> str:
    """`fates` goes by item. With `names_all`, no item that needs a person is left unnamed."""
    return _sum_up({item: _OF_FATE.get(fate, "with no run") for item, fate in fates.items()}, names_all)


def _sum_up(words_by_item: Mapping[str, str], names_all: bool = False) -> str:
    items: dict[str, list[str]] = {words: [] for words in [*_FINE, *_NAMED]}
    for item, words in words_by_item.items():
        items[words].append(item)
    text, joint = "", ""
    for words, own in ((words, own) for words, own in items.items() if own):
        text += f"{joint}{len(own):,} {words}"
        # Whoever has paused a whole job needs no list of its items.
        is_whole = len(own) > MOST_NAMED and (
            words in ("skipped", "paused") or len(own) == len(words_by_item)
        )
        is_named = names_all or (words in _NAMED and not is_whole)
        if is_named:
            text += f": {some_of(own, most=len(own) if names_all and words in _NAMED else MOST_NAMED)}"
        joint = "; " if is_named else ", "
    return text
