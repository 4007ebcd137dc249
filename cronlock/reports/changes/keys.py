"""Which keys differ between two schedules, and how, in words that hold no secret."""

from collections.abc import Iterator, Mapping
from typing import Any

from cronlock.reports.words import some_of
from cronlock.schedule.describe import key_in_words, keys_in_words, schedule_in_words, value_in_words
from cronlock.schedule.job import Job
from cronlock.schedule.keys import Section
from cronlock.schedule.settings import Schedule
from cronlock.text import count

_NOT_SET = "(not set)"
_NOT_SHOWN = "changed, in a part that may be secret"
_PLAIN_SETTINGS = ("backend_timeout", "lease", "head_start", "env_file", "secrets_file", "smtp", "alerts")
_SECRET_SETTINGS = ("smtp", "alerts")
_PLACE_OF_KEY = {name: place for place, name in enumerate(Job.keys())}
# These can differ although neither job has them.
_ALWAYS_COMPARED = {"timezone", "cwd"}


def changed_settings(old: Schedule, new: Schedule) -> dict[str, str]:
    """The top-level keys. What `defaults`, `include` and `timezone` do shows in the jobs."""
    changes = {}
    if old.backend_in_file != new.backend_in_file:
        changes["backend"] = _NOT_SHOWN
    if old.namespace_in_file != new.namespace_in_file:
        changes["namespace"] = _from_to(old.namespace_in_file, new.namespace_in_file)
    for name in _PLAIN_SETTINGS:
        before = getattr(old, name)
        after = getattr(new, name)
        if _differ(before, old, after, new):
            changes[name] = _from_to(_setting_in_words(name, old), _setting_in_words(name, new))
    if pools := list(_changed_pools(old, new)):
        changes["pools"] = "; ".join(pools)
    return changes


def _changed_pools(old: Schedule, new: Schedule) -> Iterator[str]:
    for name in old.pools | new.pools:
        before = _pool_in_words(old, name)
        after = _pool_in_words(new, name)
        if before != after:
            yield f"{name} {_from_to(before, after)}"


def _setting_in_words(name: str, schedule: Schedule) -> str:
    value = getattr(schedule, name)
    if name == "alerts":
        return count(len(value), "receiver")
    if value is None:
        return _NOT_SET
    return "set" if name in _SECRET_SETTINGS else _without_folder(value_in_words(value), schedule)


def _pool_in_words(schedule: Schedule, name: str) -> str:
    pool = schedule.pools.get(name)
    if pool is None:
        return _NOT_SET
    return f"{pool.size} on each server" if pool.scope == "server" else str(pool.size)


def keys_of_new_job(job: Job, schedule: Schedule) -> dict[str, str]:
    keys = {"schedule": schedule_in_words(job), **keys_in_words(job)}
    if job.params:
        keys["params"] = some_of(job.params)  # A default may be secret.
    return {name: _without_folder(words, schedule) for name, words in keys.items()}


def changed_keys(before: Job, old: Schedule, after: Job, new: Schedule) -> dict[str, str]:
    """As the job has them in the end, whether they are its own, inherited or implied."""
    given = vars(before).keys() | vars(after).keys() | _ALWAYS_COMPARED
    changes = {}
    for name in sorted(given & _PLACE_OF_KEY.keys(), key=_PLACE_OF_KEY.__getitem__):
        old_value = _value_of(before, name, old)
        new_value = _value_of(after, name, new)
        if not _differ(old_value, old, new_value, new):
            continue
        if _has_entries(old_value) and _has_entries(new_value):
            changes[name] = _entries_in_words(old_value or {}, new_value or {})
        else:
            changes[name] = _from_to(
                _job_key_in_words(before, name, old), _job_key_in_words(after, name, new)
            )
    return changes


def _value_of(job: Job, name: str, schedule: Schedule) -> Any:
    """Loading turns some keys into more than one attribute, or takes their default from elsewhere."""
    match name:
        case "catch_up":
            return job.catch_up, job.catch_up_all
        case "needs":
            return [(need.job, need.slots, need.outcome) for need in job.written_needs]
        case "timezone":
            return job.timing.zone.name
        case "cwd":
            return job.cwd or job.folder
        case "for_each" if job.for_each:
            return job.for_each.file if schedule.lacks_list(job) else dict.fromkeys(job.items)
        case "skip_dates" if job.skip_dates:
            return dict.fromkeys(job.skip_dates.words)
    return getattr(job, name)


def _differ(before: object, old: Schedule, after: object, new: Schedule) -> bool:
    if before == after:
        return False
    # The old schedule is often read from another folder, which changes each relative path in it.
    is_same_as_written = _plain(before, old.folder) == _plain(after, new.folder)
    return not is_same_as_written and _plain(before, None) != _plain(after, None)


def _plain(value: object, folder: str | None) -> object:
    """The value in types that `==` can compare, with each path relative to the folder."""
    if isinstance(value, str) and folder:
        return _relative(value, folder)
    if isinstance(value, Section):
        defaults = {declared.attribute: declared.default for declared in value.keys().values()}
        parts = defaults | vars(value)
        return {name: _plain(part, folder) for name, part in parts.items() if name != "line"}
    if isinstance(value, list):
        return [_plain(part, folder) for part in value]
    return value


def _relative(path: str, folder: str | None) -> str:
    return "." if path == folder else path.removeprefix(f"{folder}/")


def _job_key_in_words(job: Job, name: str, schedule: Schedule) -> str:
    value = _value_of(job, name, schedule)
    if name == "for_each" and isinstance(value, str):
        return f"those in {_relative(value, schedule.folder)}, which is missing here"
    if name == "for_each" and job.for_each:
        return count(len(job.items), "item")
    if isinstance(value, str):
        return _relative(value, schedule.folder) or _NOT_SET
    if name not in vars(job) and not Job.keys()[name].default:
        return _NOT_SET
    return _without_folder(key_in_words(job, name), schedule) or _NOT_SET


def _without_folder(words: str, schedule: Schedule) -> str:
    return words.replace(f"path: {schedule.folder}/", "path: ").removeprefix(f"{schedule.folder}/")


def _from_to(before: str, after: str) -> str:
    return _NOT_SHOWN if before == after else f"{before} -> {after}"


def _has_entries(value: object) -> bool:
    return value is None or isinstance(value, Mapping)


def _entries_in_words(before: Mapping[str, object], after: Mapping[str, object]) -> str:
    """Only their names, because the value of a variable may be secret."""
    names_by_verb = {
        "adds": [name for name in after if name not in before],
        "removes": [name for name in before if name not in after],
        "changes": [name for name in after if name in before and before[name] != after[name]],
    }
    parts = [f"{verb} {some_of(names)}" for verb, names in names_by_verb.items() if names]
    return "; ".join(parts) or "it has no entries"
