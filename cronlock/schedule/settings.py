"""The top-level keys, and the schedule as a whole."""

import os
from collections.abc import KeysView, Sequence
from copy import copy
from functools import cached_property
from urllib.parse import quote

from cronlock.calendar.zones import UTC_ZONE
from cronlock.errors import Invalid
from cronlock.machine import default_store_folder
from cronlock.schedule import kinds
from cronlock.schedule.alerts import ALERTS
from cronlock.schedule.destinations import SMTP
from cronlock.schedule.document import Misplaced, Node
from cronlock.schedule.job import Job
from cronlock.schedule.keys import Context, Kind, Schema, Section, key, required
from cronlock.schedule.logs_key import LOGS, Logs
from cronlock.schedule.pools import POOLS
from cronlock.schedule.selection import matching_names
from cronlock.schedule.timing_keys import parse_timing
from cronlock.stores import store_module

_LONGEST_ERROR = 300
# In place of a URL, it names this machine's default backend.
LOCAL = "local"
NAME_A_BACKEND = (
    "Write 'backend' with the URL that all servers share, or 'backend: local' if there is only this one"
)


def check_backend(url: str | None) -> None:
    """Raises `Invalid` if there is no store for the URL's scheme."""
    if url and url != LOCAL:
        store_module(url)


def _backend(node: Node, context: Context) -> str:
    url = kinds.expand(node, context)
    if url.lower() == LOCAL:
        return LOCAL
    check_backend(url)
    return url


def _namespace(node: Node, context: Context) -> str:
    return kinds.parse_name(kinds.expand(node, context))


def _job_list(node: Node, _: Context) -> list[Node]:
    if node.kind != "list" and not node.is_blank and not node.is_null:
        raise Invalid("expected a list. Start each job with '- name: ...'")
    return node.children


def _defaults(node: Node, context: Context) -> dict[str, object]:
    values = Job.parse_values(node, context)
    for name, words in [("name", "a name"), ("id", "an id")]:
        if name in values:
            raise Misplaced(node.line_of(name), f"{words} cannot be shared. Give each job its own")
    if values.get("cron") or values.get("every") or values.get("once"):
        # Only to check it, so that a mistake is reported once and not for every job.
        parse_timing(Job(values), UTC_ZONE, node)
    return values


def _include(node: Node, _: Context) -> tuple[str, ...]:
    patterns = kinds.items(node)
    if any("**" in pattern for pattern in patterns):
        raise Invalid("** is not supported. Write one * for each level of folders, like teams/*/*.yaml")
    return patterns


_INCLUDE = Kind(_include, kinds.NAMES.schema)
_DEFAULTS = Kind(
    _defaults, {"$ref": "#/$defs/job", "not": {"anyOf": [{"required": ["name"]}, {"required": ["id"]}]}}
)
_JOBS = Kind(_job_list, {"type": ["array", "null"], "items": {"$ref": "#/$defs/job", "required": ["name"]}})


class Settings(Section):
    """The top-level keys of the main file."""

    jobs = required(_JOBS, "It lists the jobs, each with a unique name.")
    include = key(
        _INCLUDE,
        (),
        "More files with jobs: paths or globs, such as schedule.d/*.yaml. Each may have only `jobs` and "
        "`defaults` of its own. Their jobs come after this file's.",
    )
    defaults = key(_DEFAULTS, None, "Job keys that every job inherits.")
    backend = key(
        Kind(_backend, {"type": "string"}, secret=True),
        None,
        "The URL of the database that the servers share. With `local`, or without it, locks are files that "
        "only this server sees.",
    )
    backend_timeout = key(
        kinds.duration(1),
        5.0,
        "How long a tick waits for the backend. Raise it for a database that has to wake up.",
    )
    namespace = key(Kind(_namespace, kinds.TEXT.schema), "default", "Keeps applications apart on one store.")
    timezone = key(
        kinds.ZONE,
        UTC_ZONE,
        "The jobs' time zone, such as Europe/Berlin, or `local` for each server's own. The default is UTC.",
    )
    lease = key(kinds.duration(3), 45.0, "How long a lease lasts after its server has died.")
    head_start = key(kinds.duration(0), 3.0, "How long the other servers wait for a slot's favourite.")
    pools = key(POOLS, None, "Limits that jobs share: each pool's name, and how many may run at once.")
    env_file = key(kinds.PATH, None, "A dotenv file for ${VAR}. Every job gets its variables too.")
    secrets_file = key(
        kinds.PATH,
        None,
        "A dotenv file for ${VAR}. No job gets its variables, and their values are masked in output.",
    )
    smtp = key(
        SMTP,
        None,
        "The mail server's URL. smtps:// and smtp+starttls:// insist on a verified certificate. So does "
        "smtp:// with a login for another machine; otherwise it uses STARTTLS if it can. ?verify=false takes "
        "any certificate, and lets smtp:// log in without TLS. Without this key, mail goes to sendmail.",
    )
    logs = key(LOGS, None, "Where the output of every run is kept, and for how long.")
    alerts = key(
        ALERTS, None, "Who is told when something needs attention. Without it, ticks print on stderr."
    )


class Included(Section):
    """The top-level keys of an included file."""

    jobs = Settings.keys()["jobs"]
    defaults = Settings.keys()["defaults"]


def refuse_other_shapes(document: Node) -> None:
    """Raises `Misplaced` unless the file is a mapping."""
    if document.kind == "list":
        raise Misplaced(document.line, "the file is a bare list. Put the line 'jobs:' above it")
    if document.kind == "text":
        raise Misplaced(document.line, "this is not a schedule. If it is a crontab, see `cronlock import`")


def json_schema() -> Schema:
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "cronlock schedule",
        **Settings.schema(),
        "required": [],
        "anyOf": [{"required": ["jobs"]}, {"required": ["include"]}],
        # `defaults` may give any key but the name, so no other is required of a job.
        "$defs": {"job": {**Job.schema(), "required": []}},
    }


def _default_backend() -> str:
    return f"file://{quote(os.fsencode(default_store_folder()))}"


class Schedule:
    """The settings and the jobs, and what they were read from. `load` fills it in."""

    def __init__(self, path: str | None, settings: Settings, backend: str | None) -> None:
        self.path = path
        self.folder = os.path.dirname(os.path.abspath(path)) if path else None
        named = backend or settings.backend
        self.backend = named if named and named != LOCAL else _default_backend()
        self.backend_is_given = bool(named)
        self.backend_is_from_file = bool(settings.backend and not backend)
        self.namespace = settings.namespace
        # What the file says, whatever overrides it. A ${VAR} stays as it is where it has not been read.
        self.backend_in_file = settings.backend or LOCAL
        self.namespace_in_file = settings.namespace
        self.timezone = settings.timezone
        self.lease = settings.lease
        self.head_start = settings.head_start
        self.backend_timeout = settings.backend_timeout
        self.pools = settings.pools or {}
        self.alerts = settings.alerts.working if settings.alerts else []
        self.logs = settings.logs or Logs({})
        self.smtp = settings.smtp
        self.include = settings.include
        self.env_file = settings.env_file
        self.secrets_file = settings.secrets_file
        self.defaults = settings.defaults or {}
        # With `--file-only`: no dotenv file was read, and each value with a ${VAR} is a stand-in.
        self.file_only = False
        # CRONLOCK_ENV, if it is set.
        self.environment: str | None = None
        # Why the file cannot be read as it stands. This schedule is then what is left to go by.
        self.unreadable: str | None = None
        # One message for each job, included file and receiver that was left out.
        self.problems: list[str] = []
        self.receiver_problems: list[str] = []
        self.broken_names: set[str] = set()
        # By those names. A broken job with `for_each` stands for all the ids that start with ID/.
        self.problem_of: dict[str, str] = {}
        self.broken_ids: dict[str, str] = {}
        # As far as they can be read, so that the alert about such a job reaches its team.
        self.broken_tags: dict[str, tuple[str, ...]] = {}
        # The variables of the top-level `env_file`, and those of the `secrets_file`.
        self.variables: dict[str, str] = {}
        self.secrets: dict[str, str] = {}
        # What it was made from: the files' bytes, and the names of the environment variables consulted.
        self.sources: dict[str, bytes] = {}
        self.variables_used: set[str] = set()
        # Each absolute pattern of `include`, with the sorted result of `glob.glob`; and the files read.
        self.globs: dict[str, list[str]] = {}
        self.included: list[str] = []
        # The paths of the lists of items and of dates, each once.
        self.list_files: dict[str, None] = {}
        # The jobs without an error, in order. One with `for_each` stands for its items.
        self.written_jobs: list[Job] = []

    @cached_property
    def jobs(self) -> list[Job]:
        """The jobs that run, in order: each item is one."""
        return [each for job in self.written_jobs for each in job.runs_as]

    @property
    def ids(self) -> KeysView[str]:
        """The ids of `jobs`."""
        return self._by_id.keys()

    @property
    def secret_names(self) -> KeysView[str]:
        return self.secrets.keys()

    @property
    def takes_requests(self) -> bool:
        return any(job.on_request for job in self.written_jobs)

    @property
    def error(self) -> str | None:
        """The first error that is not one job's, cut to a length that can be stored."""
        of_jobs = set(self.problem_of.values())
        others = (message for message in self.problems if message not in of_jobs)
        error = self.unreadable or next(others, None)
        return error[:_LONGEST_ERROR] if error else None

    def in_place_of_unreadable(self, error: str) -> "Schedule":
        """This schedule, as a stand-in for a file that has that error."""
        if error == self.unreadable:
            return self
        stand_in = copy(self)
        stand_in.unreadable = error
        return stand_in

    @cached_property
    def digest(self) -> str:
        """A hash of its files, which servers store and compare. Line endings and a BOM do not count."""
        import hashlib

        contents = []
        for path in [self.path or "", *self.included, *self.list_files]:
            data = self.sources.get(path, b"")
            contents.append(data.replace(b"\r\n", b"\n").removeprefix(b"\xef\xbb\xbf"))
        return hashlib.sha256(b"\0".join(contents)).hexdigest()[:12]

    @property
    def zone_files(self) -> dict[str, bytes | None]:
        """The files that its time zones came from, as in `Zone.files`."""
        zones = {self.timezone, *(job.timing.zone for job in self.written_jobs)}
        return {path: data for zone in zones for path, data in zone.files}

    def shown(self, path: str) -> str:
        """The path of one of its files for a message: relative, if the main file's is."""
        folder = f"{self.folder}/"
        if not self.path or path == self.path or not path.startswith(folder):
            return path
        return os.path.join(os.path.dirname(self.path), path.removeprefix(folder))

    def find(self, name: str) -> Job | None:
        """One of `jobs`. For the name of a job with `for_each`, see `find_group` and `items_of`."""
        return self._by_name.get(name)

    def find_by_id(self, id: str) -> Job | None:
        return self._by_id.get(id)

    def id_of(self, name: str) -> str:
        """The id of the job with this name, even if it has `for_each` or an error. Or else the name."""
        job = self.find(name) or self.find_group(name)
        return job.id if job else self.broken_ids.get(name, name)

    def name_of(self, id: str) -> str:
        """The name of the job with this id, even if it has `for_each` or an error. Or else the id itself."""
        if id in self._by_id:
            return self._by_id[id].name
        names = {broken_id: name for name, broken_id in self.broken_ids.items()}
        names |= {job.id: job.name for job in self.written_jobs}
        return names.get(id, id)

    def find_group(self, name: str) -> Job | None:
        """The job with `for_each` that has this name, as it is written."""
        return self._groups.get(name)

    def items_of(self, group: str) -> list[Job]:
        """The items of the job with `for_each` that has this name. For any other name, none."""
        job = self.find_group(group)
        return list(job.runs_as) if job else []

    def lacks_list(self, job: Job) -> bool:
        """Whether its items are unknown, because `--file-only` has let their file be missing."""
        if not job.for_each or not job.for_each.file:
            return False
        return job.for_each.file not in self.sources

    def select(self, names: Sequence[str], tags: Sequence[str] = ()) -> list[Job]:
        """The jobs that these names, globs and tags pick, in order. See `matching_names`."""
        known: dict[str, Job | None] = {job.name: job for job in self.jobs}
        # These may be named, but give no job to run.
        known |= dict.fromkeys(self.broken_names - known.keys())
        known |= {name: None for name, group in self._groups.items() if not group.items}
        picked = [known[name] for name in matching_names(known, names, tags)]
        return [job for job in picked if job]

    @cached_property
    def _by_name(self) -> dict[str, Job]:
        return {job.name: job for job in self.jobs}

    @cached_property
    def _by_id(self) -> dict[str, Job]:
        return {job.id: job for job in self.jobs}

    @cached_property
    def _groups(self) -> dict[str, Job]:
        return {job.name: job for job in self.written_jobs if job.is_group}
