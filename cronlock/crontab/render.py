"""Imported jobs, written as a schedule that is pleasant to edit."""

import os
import sys
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from cronlock.calendar.zones import find_zone
from cronlock.crontab.jobs import Keys
from cronlock.errors import Invalid

_SHAREABLE = ("user", "cwd", "timezone", "jitter", "email", "output")
_BACKEND_HINT = """\
# The locks hold between servers only with a backend that they all reach:
# backend: redis://:${REDIS_PASSWORD}@cache.internal:6379/0
# secrets_file: secrets.env   # has the line REDIS_PASSWORD=..., which no job gets to see
"""


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None
        if not text.replace("\n", "").isprintable():
            # Outside double quotes, YAML takes some unprintable characters for line breaks.
            style = '"'
        elif "\n" in text:
            style = "|"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def represent_words(self, words: list[str]) -> yaml.SequenceNode:
        return self.represent_sequence("tag:yaml.org,2002:seq", words, flow_style=True)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(list, _Dumper.represent_words)


def render(jobs: Sequence[Keys], settings: Mapping[str, str], locks: Mapping[str, bool]) -> str:
    """The schedule's text. What the jobs have in common stands once, under `defaults`."""
    shared_keys = _common(jobs, _SHAREABLE)
    envs = [job["env"] for job in jobs]
    shared_variables = _common(envs, list(envs[0])) if envs else {}
    sections = [
        settings_section({"timezone": _system_zone(), **settings}),
        _defaults_section(locks, shared_keys, shared_variables),
        jobs_section([_without(job, shared_keys, shared_variables) for job in jobs]),
    ]
    return "\n".join(sections)


def settings_section(settings: Mapping[str, str]) -> str:
    text = dump(dict(settings))
    text += "# Every server must have the same namespace, and every other project another.\n"
    if "backend" not in settings:
        text += _BACKEND_HINT
    return text


def _defaults_section(locks: Mapping[str, bool], shared_keys: Keys, shared_variables: Keys) -> str:
    keys = {"run_in_background": True, **shared_keys}
    if shared_variables:
        keys["env"] = shared_variables
    parts = [
        "# With true, each job runs on one server for each due time, and never on top of itself.\n",
        dump(dict(locks)),
        "# As under cron, no job waits for another.\n",
        dump(keys),
    ]
    return "defaults:\n" + textwrap.indent("".join(parts), "  ")


def jobs_section(jobs: Sequence[Keys]) -> str:
    if not jobs:
        return "jobs: []\n"
    # One by one, to get an empty line between them. In a tuple, because `_Dumper` puts a list on one line.
    items = [dump((job,)) for job in jobs]
    return "jobs:\n" + textwrap.indent("\n".join(items), "  ")


def _system_zone() -> str:
    """The zone's name if it has one, so that all servers agree. This shell's TZ is not the cron daemon's."""
    _, found, name = os.path.realpath("/etc/localtime").rpartition("/zoneinfo/")
    if not found:
        return "local"
    try:
        return find_zone(name).name.replace("Etc/UTC", "UTC")
    except Invalid:
        return "local"


def _common(mappings: Sequence[Keys], names: Sequence[str]) -> Keys:
    """The most frequent value of each name that all mappings have. The others can then override it."""
    common = {}
    for name in names:
        if mappings and all(name in mapping for mapping in mappings):
            values = [mapping[name] for mapping in mappings]
            uses = Counter(map(repr, values))
            common[name] = max(values, key=lambda value: uses[repr(value)])
    return common


def _without(job: Keys, shared: Keys, variables: Keys) -> Keys:
    """The job without the keys and variables that it gets from `defaults`."""
    own = {name: value for name, value in job.items() if name != "env" and shared.get(name) != value}
    env = {name: value for name, value in job["env"].items() if variables.get(name) != value}
    return {**own, "env": env} if env else own


def dump(value: object) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize)
