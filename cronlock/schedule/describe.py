"""A job in words, for `list` and the web view."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from cronlock.schedule.declared_params import Param
from cronlock.schedule.job import Job
from cronlock.schedule.keys import Section
from cronlock.schedule.kinds import COMMAND, shell_text
from cronlock.schedule.need_key import Need
from cronlock.text import count, duration, listed

_SAID_BY_THE_SCHEDULE = {"name", "cron", "every", "at", "days", "once", "skip_dates", "timezone"}
_ITEMS_SHOWN = 10
_PASSWORD = re.compile(
    r"""( ://[^\s:/@]*: (?=\S*@) | (?:pass(?:word|wd)?|pwd|secret|token|key)=
        | --(?:password|token)\ + | \b(?:bearer|basic)\ +
        | (?:\ -u\ ?|--user[= ])["']?[^\s:]+: | \b(?:mysql|mariadb)[^|;&]{0,200}?\ -p )
    (?: "[^"]*" | '[^']*' | \S+(?=@) | [^\s"']+ )""",
    re.IGNORECASE | re.VERBOSE,
)


def schedule_in_words(job: Job) -> str:
    """When it is due and what it waits for, short enough for a table."""
    needs = list(map(_need_in_words, job.written_needs))
    others = f"{len(needs) - 2} more" if needs[3:] else None
    parts = [
        job.has_own_timing and job.timing.in_words(most_dates=1),
        needs and f"after {listed([*needs[:2], others] if others else needs)}",
        job.is_group and f"for {count(len(job.items), 'item')}",
        job.pool and f"in pool {job.pool}",
        job.between and f"within {job.between}",
        job.unless_between and f"not within {job.unless_between}",
    ]
    return ", ".join(part for part in parts if isinstance(part, str))


def _need_in_words(need: Need) -> str:
    remarks = ["all slots"] * (need.slots == "all") + ["any outcome"] * (need.outcome == "any")
    return f"{need.job} ({', '.join(remarks)})" if remarks else need.job


def _param_in_words(name: str, param: Param) -> str:
    facts = ["required" if param.default is None else f"default {shlex.quote(param.default)}"]
    facts += [f"matches {param.pattern}"] if param.pattern else []
    return f"{name} ({', '.join(facts)}){': ' * bool(param.description)}{param.description}"


def _items_in_words(job: Job) -> str:
    if job.item is not None:
        return f"{job.item}, an item of {job.group}"
    items = list(job.items)
    shown = [*items[:_ITEMS_SHOWN], f"{len(items) - _ITEMS_SHOWN:,} more"] if items[_ITEMS_SHOWN:] else items
    source = f", from {job.for_each.file}" if job.for_each and job.for_each.file else ""
    return listed(shown or ["no items"]) + source


def locks_in_words(job: Job) -> str:
    locks = ["one server"] if job.on_one_server else []
    if job.without_overlapping:
        locks.append(f"no overlap{' per server' if job.overlap_scope == 'server' else ''}")
    return ", ".join(locks) or "none"


def keys_in_words(job: Job) -> dict[str, str]:
    """The keys that it has, inherited and implied ones too, except its name and timing.

    Ping URLs, the values under `env`, and what looks like a password in a command are left out.
    """
    given = [name for name in Job.keys() if name in vars(job) and name not in _SAID_BY_THE_SCHEDULE]  # noqa: SIM118
    return {name: words for name in given if (words := _key_in_words(job, name))}


def _key_in_words(job: Job, name: str) -> str:
    value = getattr(job, name)
    if Job.keys()[name].kind is COMMAND:
        return _PASSWORD.sub(r"\1***", shell_text(value) or shlex.join(value)).strip()
    if name == "id":
        return "" if job.id == job.name else job.id
    if name == "needs":
        return ", ".join(map(_need_in_words, job.written_needs))
    if name == "params":
        return "\n".join(_param_in_words(*each) for each in job.params.items())
    if name == "for_each":
        return _items_in_words(job)
    if name == "ping":
        return "set"
    if name == "catch_up":
        return f"within {duration(value)}, {'all slots' if job.catch_up_all else 'the latest slot'}"
    if name == "without_overlapping" and value in (0, float("inf")):
        return _in_words(bool(value))
    return _in_words(value)


def _in_words(value: Any) -> str:
    if isinstance(value, Section):
        return "; ".join(f"{name.rstrip('_')}: {_in_words(part)}" for name, part in vars(value).items())
    if isinstance(value, Mapping) or type(value) is tuple:
        return ", ".join(map(_in_words, value))
    if isinstance(value, bool):
        return str(value).lower()
    return duration(value) if isinstance(value, float) else str(value)
