"""A job in words, for `list` and the web view."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from cronlock.schedule.job import Job
from cronlock.schedule.keys import Section
from cronlock.schedule.kinds import COMMAND, SHELL_WORDS, Command, shell_text
from cronlock.schedule.needs_key import Need
from cronlock.schedule.params_key import Param
from cronlock.text import count, duration, listed

_NAME_AND_TIMING = {"name", "cron", "every", "at", "days", "once", "dates", "skip_dates", "timezone"}
_ITEMS_SHOWN = 10
# Its group is what leads up to a password, and the rest is the password.
_PASSWORD = re.compile(
    r"""( ://[^\s:/@]*: (?=\S*@) | (?:pass(?:word|wd)?|pwd|secret|token|key)=
        | --(?:password|token)\ + | \b(?:bearer|basic)\ +
        | (?:\ -u\ ?|--user[= ])["']?[^\s:]+: | \b(?:mysql|mariadb)[^|;&]{0,200}?\ -p )
    (?: "[^"]*" | '[^']*' | \S+(?=@) | [^\s"']+ )""",
    re.IGNORECASE | re.VERBOSE,
)


def schedule_in_words(job: Job) -> str:
    """When it is due and what it waits for, short enough for a table."""
    parts = []
    if job.has_own_timing:
        parts.append(job.timing.in_words(most_dates=1))
    if job.written_needs:
        parts.append(f"after {_needs_in_short(job)}")
    if job.is_group:
        parts.append(f"for {count(len(job.items), 'item')}")
    if job.pool:
        parts.append(f"in pool {job.pool}")
    if job.between:
        parts.append(f"within {job.between}")
    if job.unless_between:
        parts.append(f"not within {job.unless_between}")
    return ", ".join(parts)


def _needs_in_short(job: Job) -> str:
    needs = [_need_in_words(need) for need in job.written_needs]
    if len(needs) > 3:
        needs = [*needs[:2], f"{len(needs) - 2} more"]
    return listed(needs)


def _need_in_words(need: Need) -> str:
    remarks = []
    if need.slots == "all":
        remarks.append("all slots")
    if need.outcome == "any":
        remarks.append("any outcome")
    return f"{need.job} ({', '.join(remarks)})" if remarks else need.job


def _param_in_words(name: str, param: Param) -> str:
    facts = ["required" if param.default is None else f"default {shlex.quote(param.default)}"]
    if param.pattern:
        facts.append(f"matches {param.pattern}")
    words = f"{name} ({', '.join(facts)})"
    return f"{words}: {param.description}" if param.description else words


def _items_in_words(job: Job) -> str:
    if job.item is not None:
        return f"{job.item}, an item of {job.group}"
    shown = list(job.items)[:_ITEMS_SHOWN]
    if len(job.items) > _ITEMS_SHOWN:
        shown.append(f"{len(job.items) - _ITEMS_SHOWN:,} more")
    words = listed(shown) if shown else "no items"
    if job.for_each and job.for_each.file:
        words += f", from {job.for_each.file}"
    return words


def _command_in_words(command: Command) -> str:
    text = shell_text(command) or shlex.join(command)
    return _PASSWORD.sub(r"\1***", text).strip()


def _catch_up_in_words(job: Job) -> str:
    slots = "all slots" if job.catch_up_all else "the latest slot"
    return f"within {duration(job.catch_up)}, {slots}"


def locks_in_words(job: Job) -> str:
    locks = []
    if job.on_one_server:
        locks.append("one server")
    if job.without_overlapping:
        locks.append("no overlap per server" if job.overlap_scope == "server" else "no overlap")
    return ", ".join(locks) or "none"


def keys_in_words(job: Job) -> dict[str, str]:
    """The keys that it has, inherited and implied ones too, except its name and timing.

    Ping URLs, the values under `env`, and what looks like a password in a command are left out.
    """
    described = {}
    for name in Job.keys():  # noqa: SIM118
        if name in _NAME_AND_TIMING or name not in vars(job):
            continue
        if words := key_in_words(job, name):
            described[name] = words
    return described


def key_in_words(job: Job, name: str) -> str:
    value = getattr(job, name)
    if Job.keys()[name].kind in (COMMAND, SHELL_WORDS):
        return _command_in_words(value)
    if name == "id":
        return "" if job.id == job.name else job.id
    if name == "needs":
        return ", ".join(map(_need_in_words, job.written_needs))
    if name == "params":
        return "\n".join(_param_in_words(variable, param) for variable, param in job.params.items())
    if name == "for_each":
        return _items_in_words(job)
    if name == "ping":
        return "set"
    if name == "catch_up":
        return _catch_up_in_words(job)
    if name == "without_overlapping" and value in (0, float("inf")):
        return value_in_words(bool(value))
    return value_in_words(value)


def value_in_words(value: Any) -> str:
    if isinstance(value, Section):
        return "; ".join(f"{name.rstrip('_')}: {value_in_words(part)}" for name, part in vars(value).items())
    # A named tuple has words of its own, and a mapping shows only its keys.
    if isinstance(value, Mapping) or type(value) is tuple:
        return ", ".join(map(value_in_words, value))
    if isinstance(value, bool):
        return str(value).lower()
    return duration(value) if isinstance(value, float) else str(value)
