"""The changes as a reviewer reads them, and as JSON."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from cronlock.calendar.zones import Zone
from cronlock.reports.changes import Changes, JobChange
from cronlock.reports.changes.risks import Risk
from cronlock.reports.changes.slots import DAYS_AHEAD, FEWEST_COMPARED, Slots
from cronlock.reports.words import some_of
from cronlock.schedule.job import Job
from cronlock.schedule.lint.places import Places
from cronlock.schedule.settings import Schedule
from cronlock.text import count, iso, listed, quoted

_KINDS = ("added", "removed", "renamed", "changed")


def summary(changes: Changes) -> str:
    totals = Counter(each.change for each in changes.jobs)
    parts = [f"{count(totals[kind], 'job')} {kind}" for kind in _KINDS if totals[kind]]
    if changes.settings:
        parts.append(f"{count(len(changes.settings), 'setting')} changed")
    return ", ".join(parts) or "no changes"


def paragraphs(changes: Changes) -> list[list[str]]:
    """The settings, and then the jobs, with the shortest first. Jobs that change alike share a paragraph."""
    names: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for each in changes.jobs:
        names[each.change, *_details(each)].append(each.job.name)
    found = []
    for (change, *details), alike in names.items():
        found.append([f"{change}: {', '.join(alike)}", *(f"  {line}" for line in details)])
    found.sort(key=len)
    if changes.settings:
        found.insert(0, ["settings", *(f"  {key}: {words}" for key, words in changes.settings.items())])
    return found


def _details(change: JobChange) -> Iterator[str]:
    for key, words in change.keys.items():
        yield f"{key}: {words}"
    for verb, slots in [("loses", change.slots_lost), ("gains", change.slots_added)]:
        if slots.total:
            yield f"{verb} {_slots_in_words(slots, change.job.timing.zone)}"
    yield from change.notes


def _slots_in_words(slots: Slots, zone: Zone) -> str:
    times = [zone.in_words(slot) for slot in slots.first[:FEWEST_COMPARED]]
    if slots.total > len(times):
        times.append(f"{slots.total - len(times):,} more in the next {DAYS_AHEAD} days")
    return listed(times)


def warnings(changes: Changes, new: Schedule) -> list[str]:
    """Each with its file and line. Jobs with the same one share it."""
    places = Places(new)
    found = [places.at_top(key, warning) for key, warning in changes.risks]
    jobs_by_risk: dict[Risk, list[Job]] = defaultdict(list)
    for each in changes.jobs:
        for risk in each.risks:
            jobs_by_risk[risk].append(each.job)
    for (key, warning), (first, *others) in jobs_by_risk.items():
        if others:
            warning += f". The same goes for {some_of([job.name for job in others])}"
        found.append(f"{new.shown(first.path)}:{first.line}: job {quoted(first.name)}: {key}: {warning}")
    return found


def public(changes: Changes) -> list[dict[str, object]]:
    entries = []
    if changes.settings:
        entries.append(_entry(None, "changed", changes.settings, Slots(), Slots()))
    for each in changes.jobs:
        entries.append(_entry(each.job.name, each.change, each.keys, each.slots_added, each.slots_lost))
    return entries


def _entry(
    job: str | None, change: str, keys: dict[str, str], added: Slots, lost: Slots
) -> dict[str, object]:
    return {
        "job": job,
        "change": change,
        "keys": [] if change == "added" else list(keys),
        "slots_added": [iso(slot) for slot in added.first],
        "slots_lost": [iso(slot) for slot in lost.first],
        "total_added": added.total,
        "total_lost": lost.total,
    }
