"""Read a schedule file. A bad job is left out and reported; a bad setting stops everything."""

import os
import re
from collections import ChainMap
from collections.abc import Mapping

from cronlock.errors import Invalid
from cronlock.schedule.build import Entry, JobFile, build_jobs
from cronlock.schedule.document import Misplaced, Node, Room, parse_document
from cronlock.schedule.env_file import parse_env_file, read_limited, refuse_oversized
from cronlock.schedule.include import read_included
from cronlock.schedule.keys import Context
from cronlock.schedule.settings import Schedule, Settings, refuse_other_shapes
from cronlock.stores import store_module


def load(path: str, backend: str | None = None, file_only: bool = False) -> Schedule:
    """`backend` overrides the file's, which is then not even read."""
    return parse_schedule(path, read_limited(path), backend, file_only)


def parse_schedule(path: str, data: bytes, backend: str | None = None, file_only: bool = False) -> Schedule:
    """The schedule whose main file holds `data`. It reads the other files that this one names."""
    room = Room()
    try:
        schedule, main = read_settings(path, parse_document(data, room), backend, {path: data}, file_only)
    except Misplaced as error:
        raise Invalid(f"{path}:{error.line}: {error}") from None
    files = [main, *(read_included(schedule, main, room) if schedule.include else ())]
    nodes = ((file, node) for file in files for node in file.nodes)
    schedule.written_jobs = build_jobs(
        schedule, (Entry(position, *each) for position, each in enumerate(nodes))
    )
    return schedule


def without_file(backend: str | None) -> Schedule:
    if backend:
        store_module(backend)
    return Schedule(None, Settings({}), backend)


def read_settings(
    path: str, document: Node, backend: str | None, sources: dict[str, bytes], file_only: bool = False
) -> tuple[Schedule, JobFile]:
    """The schedule without its jobs. Files that are not in `sources` yet are read, and added to it."""
    if backend:
        store_module(backend)
    variables: dict[str, str] = {}
    secrets: dict[str, str] = {}
    known = ChainMap(secrets, variables, os.environ)
    used: set[str] = set()

    def variable(name: str) -> str | None:
        used.add(name)
        return known.get(name)

    context = Context(os.path.dirname(os.path.abspath(path)), None if file_only else variable)
    refuse_other_shapes(document)
    # In this order, so that no secret can reach the jobs through a ${VAR} in the env_file.
    variables.update(_read_dotenv("env_file", document, context, sources, known))
    secrets.update(_read_dotenv("secrets_file", document, context, sources, known))
    values = Settings.parse_values(document, context, skip=("backend",) if backend else ())
    if values.get("include"):
        values.setdefault("jobs", [])
    settings = Settings.complete(values, document.line)

    for dotenv in filter(None, [settings.env_file, settings.secrets_file]):  # They may use variables too.
        used.update(name.decode() for name in re.findall(rb"\$\{(\w+)", sources.get(dotenv, b"")))
    schedule = Schedule(path, settings, backend)
    schedule.sources, schedule.variables, schedule.variables_used = sources, variables, used
    schedule.secret_names, schedule.file_only = frozenset(secrets), file_only
    return schedule, JobFile(path, context, schedule.defaults, document)


def _read_dotenv(
    key: str, document: Node, context: Context, sources: dict[str, bytes], outer: Mapping[str, str]
) -> dict[str, str]:
    others = tuple(name for name in Settings.keys() if name != key)  # noqa: SIM118
    path = Settings.parse_values(document, context, skip=others).get(key)
    if not path or context.variable is None:
        return {}
    try:
        if path not in sources:
            sources[path] = read_limited(path)
        values = parse_env_file(path, sources[path], outer)
        return refuse_oversized(path, values) if key == "env_file" else values
    except Invalid as error:
        raise Misplaced(document.line_of(key), f"{key}: {error}") from None
