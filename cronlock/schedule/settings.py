"""The top-level keys, and the schedule as a whole."""

import os
from collections.abc import Sequence
from functools import cached_property
from urllib.parse import quote

from cronlock.calendar.zones import UTC_ZONE
from cronlock.errors import Invalid
from cronlock.machine import state_dir
from cronlock.schedule import kinds
from cronlock.schedule.destinations import SMTP
from cronlock.schedule.document import Misplaced, Node
from cronlock.schedule.job import Job
from cronlock.schedule.keys import Context, Kind, Schema, Section, key, required
from cronlock.schedule.timing_keys import parse_timing
from cronlock.stores import store_module
from cronlock.text import quoted, suggestion


def _backend(node: Node, context: Context) -> str:
    url = kinds.expand(node, context)
    store_module(url)
    return url


def _namespace(node: Node, context: Context) -> str:
    return kinds.parse_name(kinds.expand(node, context))


def _job_list(node: Node, _: Context) -> list[Node]:
    if node.kind != "list" and not node.is_blank and not node.is_null:
        raise Invalid("expected a list. Start each job with '- name: ...'")
    return node.children


def _defaults(node: Node, context: Context) -> dict[str, object]:
    values = Job.parse_values(node, context)
    if "name" in values:
        raise Misplaced(node.line_of("name"), "a name cannot be shared. Give each job its own")
    if values.get("cron") or values.get("every"):
        parse_timing(Job(values), UTC_ZONE, node)
    return values


_DEFAULTS = Kind(_defaults, {"$ref": "#/$defs/job", "not": {"required": ["name"]}})
_JOBS = Kind(_job_list, {"type": ["array", "null"], "items": {"$ref": "#/$defs/job", "required": ["name"]}})


class Settings(Section):
    jobs = required(_JOBS, "It lists the jobs, each with a unique name.")
    backend = key(Kind(_backend, {"type": "string"}, secret=True), None, "The URL of the lock store.")
    namespace = key(Kind(_namespace, kinds.TEXT.schema), "default", "Keeps applications apart on one store.")
    timezone = key(kinds.ZONE, UTC_ZONE, "An IANA name, or local.")
    lease = key(kinds.duration(3), 45.0, "How long an overlap lock survives its dead holder.")
    defaults = key(_DEFAULTS, None, "Job keys that every job inherits.")
    env_file = key(kinds.PATH, None, "A dotenv file for ${VAR} and for the jobs.")
    smtp = key(SMTP, None, "The mail server's URL. Without it, mail goes to sendmail.")


def json_schema() -> Schema:
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "cronlock schedule",
        **Settings.schema(),
        # `defaults` may give any key but the name, so no other is required of a job.
        "$defs": {"job": {**Job.schema(), "required": []}},
    }


class Schedule:
    def __init__(self, path: str | None, settings: Settings, backend: str | None) -> None:
        self.path = path
        self.folder = os.path.dirname(os.path.abspath(path)) if path else None
        self.backend = backend or settings.backend or f"file://{quote(os.fsencode(state_dir()))}/locks"
        self.backend_is_from_file = bool(settings.backend and not backend)
        self.namespace = settings.namespace
        self.timezone = settings.timezone
        self.lease = settings.lease
        self.smtp = settings.smtp
        self.defaults = settings.defaults or {}
        self.jobs: list[Job] = []
        # One message for each job that was left out.
        self.problems: list[str] = []
        self.broken_names: set[str] = set()
        self.variables: dict[str, str] = {}
        # What it was made from: the files' bytes, and the names of the environment variables consulted.
        self.sources: dict[str, bytes] = {}
        self.variables_used: set[str] = set()

    @cached_property
    def digest(self) -> str:
        """Tells servers' schedules apart. Line endings do not count."""
        import hashlib

        data = self.sources.get(self.path or "", b"").replace(b"\r\n", b"\n")
        return hashlib.sha256(data.removeprefix(b"\xef\xbb\xbf")).hexdigest()[:12]

    def select(self, names: Sequence[str]) -> list[Job]:
        """The jobs with these names, in file order; all of them if there are no names."""
        known = {job.name for job in self.jobs} | self.broken_names
        for name in names:
            if name not in known:
                raise unknown_job(name, known)
        wanted = set(names)
        return [job for job in self.jobs if not wanted or job.name in wanted]


def unknown_job(name: str, known: set[str]) -> Invalid:
    hint = suggestion(name, known) or " `cronlock list` shows the jobs"
    return Invalid(f"there is no job named {quoted(name)}.{hint}")
