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
        # Outside double quotes, YAML takes some unprintable characters for line breaks.
        style = '"' if not text.replace("\n", "").isprintable() else "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def represent_words(self, words: list[str]) -> yaml.SequenceNode:
        return self.represent_sequence("tag:yaml.org,2002:seq", words, flow_style=True)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(list, _Dumper.represent_words)


def render(jobs: Sequence[Keys], settings: Mapping[str, str], locks: Mapping[str, bool]) -> str:
    shared = _common(jobs, _SHAREABLE)
    variables = _common([job["env"] for job in jobs], list(jobs[0]["env"]) if jobs else [])
    defaults = [
        "# With true, each job runs on one server for each due time, and never on top of itself.\n",
        _dump(dict(locks)),
        "# As under cron, no job waits for another.\n",
        _dump({"run_in_background": True, **shared, **({"env": variables} if variables else {})}),
    ]
    own = [_dump((_without(job, shared, variables),)) for job in jobs]
    return "\n".join(
        [
            _dump({"timezone": _system_zone(), **settings})
            + ("" if "backend" in settings else _BACKEND_HINT),
            "defaults:\n" + textwrap.indent("".join(defaults), "  "),
            "jobs:\n" + textwrap.indent("\n".join(own), "  ") if jobs else "jobs: []\n",
        ]
    )


def _system_zone() -> str:
    """The zone's name if it has one, so that all servers agree. This shell's TZ is not the cron daemon's."""
    _, found, name = os.path.realpath("/etc/localtime").rpartition("/zoneinfo/")
    try:
        return find_zone(name).name.replace("Etc/UTC", "UTC") if found else "local"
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
    own = {name: value for name, value in job.items() if name != "env" and shared.get(name) != value}
    env = {name: value for name, value in job["env"].items() if variables.get(name) != value}
    return {**own, "env": env} if env else own


def _dump(value: object) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize)
