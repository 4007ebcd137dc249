"""Read a schedule file. A bad job or receiver is left out and reported; a bad setting stops everything."""

import gc
import os
from collections import ChainMap

from cronlock.errors import Invalid
from cronlock.schedule.build import JobFile, build_jobs
from cronlock.schedule.document import Misplaced, Node, Usage, parse_document
from cronlock.schedule.env_file import parse_env_file, read_limited, refuse_oversized, variables_named_in
from cronlock.schedule.include import read_included
from cronlock.schedule.keys import Context
from cronlock.schedule.settings import Schedule, Settings, check_backend, refuse_other_shapes
from cronlock.text import quoted


class Unreadable(Invalid):
    """The main file has a mistake at this line, which stops everything."""

    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line


def load(path: str, backend: str | None = None, file_only: bool = False) -> Schedule:
    """The schedule in that file. `backend` overrides the file's, which is then not even read."""
    data = read_limited(path)
    # Parsing makes a great many objects and no cycles. To search them for garbage would add a sixth.
    gc.disable()
    try:
        return parse_schedule(path, data, backend, file_only)
    finally:
        gc.enable()


def parse_schedule(path: str, data: bytes, backend: str | None = None, file_only: bool = False) -> Schedule:
    """The schedule whose main file holds `data`. It reads the other files that this one names."""
    usage = Usage()
    try:
        document = parse_document(data, usage)
        schedule, main = _read_settings(path, data, document, backend, file_only)
    except Misplaced as error:
        raise Unreadable(f"{path}:{error.line}: {error}", error.line) from None
    files = [main]
    if schedule.include:
        files += read_included(schedule, main, usage)
    schedule.written_jobs = build_jobs(schedule, files)
    _refuse_ignored_variables(schedule, document)
    return schedule


def without_file(backend: str | None) -> Schedule:
    """A schedule with the default settings and no jobs."""
    check_backend(backend)
    return Schedule(None, Settings({}), backend)


def _refuse_ignored_variables(schedule: Schedule, document: Node) -> None:
    """A CRONLOCK_BACKEND in a dotenv file would seem to name the backend, while each server used its own."""
    used = {"CRONLOCK_ENV", *schedule.variables_used}
    if backend := document.entries().get("backend"):  # It has not been read if another overrides it.
        used.update(variables_named_in(backend.text.encode()))
    for key, names in [("env_file", schedule.variables.keys()), ("secrets_file", schedule.secret_names)]:
        for name in sorted(name for name in names - used if name.startswith("CRONLOCK_")):
            cure = "Set it in the crontab instead"
            if name == "CRONLOCK_BACKEND":
                cure = "Write 'backend: ${CRONLOCK_BACKEND}' in the schedule"
            problem = f"cronlock does not read {quoted(name)} from this file. {cure}"
            raise Invalid(f"{schedule.path}:{document.line_of(key)}: {key}: {problem}")


class _Variables:
    """What a ${VAR} in the schedule can stand for, and which names have been asked for."""

    def __init__(self) -> None:
        self.from_env_file: dict[str, str] = {}
        self.from_secrets_file: dict[str, str] = {}
        self.all = ChainMap(self.from_secrets_file, self.from_env_file, os.environ)
        self.used: set[str] = set()

    def get(self, name: str) -> str | None:
        self.used.add(name)
        return self.all.get(name)


def _read_settings(
    path: str, data: bytes, document: Node, backend: str | None, file_only: bool
) -> tuple[Schedule, JobFile]:
    """The schedule without its jobs, and the main file."""
    check_backend(backend)
    refuse_other_shapes(document)
    sources = {path: data}
    variables = _Variables()
    folder = os.path.dirname(os.path.abspath(path))
    context = Context(folder, None if file_only else variables.get)
    # In this order, so that no secret can reach the jobs through a ${VAR} in the env_file.
    variables.from_env_file.update(_read_dotenv("env_file", document, context, sources, variables))
    variables.from_secrets_file.update(_read_dotenv("secrets_file", document, context, sources, variables))

    values = Settings.parse_values(document, context, skip=("backend",) if backend else ())
    if values.get("include"):
        values.setdefault("jobs", [])
    settings = Settings.complete(values, document.line)

    schedule = Schedule(path, settings, backend)
    if settings.alerts:
        schedule.receiver_problems = [
            f"{path}:{each.line}: alerts: {each}" for each in settings.alerts.mistakes
        ]
        schedule.problems += schedule.receiver_problems
    schedule.file_only = file_only
    if file_only or backend:
        schedule.backend_in_file = _as_written(document, "backend") or schedule.backend_in_file
    if file_only:
        schedule.namespace_in_file = _as_written(document, "namespace") or schedule.namespace_in_file
    if not file_only:
        schedule.environment = os.environ.get("CRONLOCK_ENV") or variables.all.get("CRONLOCK_ENV") or None
    schedule.sources = sources
    schedule.variables = variables.from_env_file
    schedule.secrets = variables.from_secrets_file
    # The very set, because the jobs add to it as they are read.
    schedule.variables_used = variables.used
    return schedule, JobFile(path, context, schedule.defaults, document)


def _as_written(document: Node, key: str) -> str:
    node = document.entries().get(key)
    return node.text.strip() if node and not node.is_null else ""


def _read_dotenv(
    key: str, document: Node, context: Context, sources: dict[str, bytes], variables: _Variables
) -> dict[str, str]:
    """The variables in the file that this top-level key names. The file is added to `sources`."""
    other_keys = tuple(Settings.keys().keys() - {key})
    path = Settings.parse_values(document, context, skip=other_keys).get(key)
    if not path or context.variable is None:
        return {}
    try:
        if path not in sources:
            sources[path] = read_limited(path)
        variables.used.update(variables_named_in(sources[path]))
        values = parse_env_file(path, sources[path], variables.all)
        if key == "env_file":  # No process is started with those of the secrets_file.
            refuse_oversized(path, values)
        return values
    except Invalid as error:
        raise Misplaced(document.line_of(key), f"{key}: {error}") from None
