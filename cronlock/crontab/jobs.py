"""The keys that make a job behave as its crontab line did."""

import os
import re
import shlex
from collections.abc import Callable
from typing import Any

from cronlock.calendar.cron import Cron
from cronlock.calendar.zones import UTC_ZONE, find_zone
from cronlock.crontab.dialects import differences
from cronlock.crontab.lines import Entry, Variable, split_input
from cronlock.errors import Invalid
from cronlock.schedule.destinations import EMAIL
from cronlock.schedule.document import Node
from cronlock.schedule.keys import Context
from cronlock.text import quoted

Keys = dict[str, Any]

SH = "/bin/sh"
CRON_VARIABLES = {"SHELL": SH, "PATH": "/usr/bin:/bin"}
# cron ignores a crontab's LOGNAME, and YAML gives << a meaning of its own.
_NOT_PASSED_ON = ("LOGNAME", "<<")
_NOT_TEXT = re.compile("[\ud800-\udfff]")


def job_keys(entry: Entry, owner: str, remark: Callable[[str], None]) -> Keys:
    """All the job's keys but its name. Raises `Invalid` for a line that cannot become a job."""
    _refuse_the_impossible(entry)
    for difference in differences(entry):
        remark(difference)
    keys: Keys = {}
    if entry.comment:
        keys["description"] = _NOT_TEXT.sub("?", entry.comment)
    keys["cron"] = entry.timing
    if zone := entry.variables.get("CRON_TZ"):
        keys["timezone"] = zone
    if minutes := _random_delay(entry.variables.get("RANDOM_DELAY", "")):
        keys["jitter"] = f"{minutes}m"
    keys["command"] = command_of(entry)
    if entry.user:
        keys["user"] = entry.user
    keys["cwd"] = entry.variables.get("HOME") or _home(entry.user, remark)
    keys |= _mail(entry, owner)
    passed_on = {name: value for name, value in entry.variables.items() if name not in _NOT_PASSED_ON}
    keys["env"] = CRON_VARIABLES | passed_on
    return keys


def command_of(entry: Entry) -> str | list[str]:
    """The job's `command`. The text after a % reaches it as a here-document."""
    command, stdin = split_input(entry.text)
    if not command.rstrip(" \t").endswith("\\"):
        command = command.rstrip(" \t")
    shell = entry.variables.get("SHELL") or SH
    if not stdin:
        return command if shell == SH else [shell, "-c", command]
    end = "STDIN"
    while end in stdin:
        end += "_END"
    if shell == SH:
        return f"exec <<'{end}'\n{stdin}{end}\n{command}\n"
    return f"exec {shlex.join([shell, '-c', command])} <<'{end}'\n{stdin}{end}\n"


def remark_on(variable: Variable) -> str | None:
    """What to know about a variable that is not carried over just as it worked."""
    name = variable.name
    value = variable.value
    if name in _NOT_PASSED_ON:
        return f"{name} is left out: a crontab cannot set it"
    if name in ("CONTENT_TYPE", "CONTENT_TRANSFER_ENCODING"):
        return f"{name} reaches the jobs, but has no effect on cronlock's mail"
    if name in ("MAILTO", "MAILFROM"):
        return _remark_on_addresses(name, value)
    if name == "RANDOM_DELAY" and value != "0" and not _random_delay(value):
        return "RANDOM_DELAY is not a number of minutes, so it delays nothing. See the key 'jitter'"
    if name in ("CRON_TZ", "RANDOM_DELAY") and value:
        return f"{name} is followed, as cronie does. Debian's cron ignores it: coming from there, remove it"
    return None


def _remark_on_addresses(name: str, value: str) -> str | None:
    if not value or _are_addresses(value):
        return None
    effect = "The jobs below send no mail" if name == "MAILTO" else "The default sender is used"
    return f"{name} is not a list of mail addresses. {effect}; see the key 'email'"


def _refuse_the_impossible(entry: Entry) -> None:
    if "~" in entry.timing:
        raise Invalid(
            "its time has a ~, for which cronie picks a value at random, and each server would pick another. "
            "Write a fixed time. For 0~30, write 0 and give the job 'jitter: 30m'"
        )
    try:
        Cron(entry.timing, UTC_ZONE)
    except Invalid as error:
        raise Invalid(f"its time: {error}") from None
    if zone := entry.variables.get("CRON_TZ"):
        try:
            find_zone(zone)
        except Invalid as error:
            raise Invalid(f"its CRON_TZ {quoted(zone)} is {error}") from None
    command, _stdin = split_input(entry.text)
    if not command.strip():
        raise Invalid("it has no command before the %")
    if entry.text.startswith("-"):
        raise Invalid("its command starts with an option. For cronie's -n, drop it and use 'on: failure'")
    if _NOT_TEXT.search("".join([entry.text, *entry.variables, *entry.variables.values()])):
        raise Invalid("its command, or a variable above it, is not UTF-8 text. Save the crontab as that")


def _random_delay(value: str) -> int:
    return int(value) if re.fullmatch("[0-9]{1,4}", value) else 0


def _home(user: str | None, remark: Callable[[str], None]) -> str:
    if not user:
        return "~"
    home = os.path.expanduser(f"~{user}")
    if home.startswith("~"):
        remark("its user does not exist on this server. If the line names no user, pass --user")
    elif not os.path.isdir(home):
        # cron starts such a job all the same, and cronlock would not.
        remark(f"{user} has no home folder, so the job starts in /")
        return "/"
    return f"~{user}"


def _mail(entry: Entry, owner: str) -> Keys:
    to = entry.variables.get("MAILTO", entry.user or owner)
    if not to:
        return {"output": os.devnull}
    if not _are_addresses(to):
        return {}
    email = {"to": to}
    sender = entry.variables.get("MAILFROM", "")
    if _are_addresses(sender):
        email["from"] = sender
    email["on"] = "output"
    return {"email": email}


def _are_addresses(text: str) -> bool:
    try:
        EMAIL.parse(Node("text", 1, text), Context("/", os.environ.get))
    except Invalid:
        return False
    return True
