"""The key `include`: more files with jobs. A broken one stops only its own jobs."""

import os
from collections.abc import Iterator
from contextlib import suppress

from cronlock.errors import Invalid
from cronlock.idle import matching_paths
from cronlock.schedule.build import JobFile, job_nodes, note_broken
from cronlock.schedule.document import MAX_JOBS, Misplaced, Node, Room, parse_document
from cronlock.schedule.env_file import read_ordinary_file
from cronlock.schedule.inherit import inherit
from cronlock.schedule.selection import is_glob
from cronlock.schedule.settings import Included, Schedule, Settings, refuse_other_shapes
from cronlock.text import quoted


def find_included(schedule: Schedule, main: JobFile) -> list[str]:
    """The paths in order, each file once. It fills in `schedule.globs`."""
    import glob

    paths = {_identity(main.path): main.path}
    for written in schedule.include:
        pattern = os.path.join(glob.escape(main.context.folder), written)
        if written.startswith("~"):
            home, _, rest = written.partition("/")
            pattern = os.path.join(glob.escape(os.path.expanduser(home)), rest)
        try:
            found = schedule.globs.setdefault(pattern, matching_paths(pattern))
            problem = None if found else _why_nothing(written, main.context.folder)
        except OSError as error:
            found, problem = [], f"{quoted(written)} {error}"
        if problem:
            schedule.problems.append(f"{main.path}:{main.document.line_of('include')}: include: {problem}")
        for path in found:
            if not (is_glob(written) and os.path.isdir(path)):
                paths.setdefault(_identity(path), path)
    return list(paths.values())[1:]


def _identity(path: str) -> object:
    with suppress(OSError):
        facts = os.stat(path)
        return facts.st_dev, facts.st_ino
    return path


def _why_nothing(written: str, folder: str) -> str | None:
    """A glob may match nothing, but not because its folder is closed to this user."""
    path = os.path.join(folder, os.path.expanduser(written))
    try:
        os.listdir(os.path.dirname(path)) if is_glob(written) else os.stat(path)
    except OSError as error:
        if isinstance(error, PermissionError) or not is_glob(written):
            return f"cannot read {error.filename}: {error.strerror}"
    return None


def read_included(schedule: Schedule, main: JobFile, room: Room) -> Iterator[JobFile]:
    jobs = len(main.nodes)
    for path in find_included(schedule, main):
        document = None
        try:
            data = schedule.sources[path] if path in schedule.sources else read_ordinary_file(path)
            room.check_size(data)
            schedule.sources[path] = data
            schedule.included.append(path)
            file = included_file(path, document := parse_document(data, room), main)
            if jobs + len(file.nodes) > MAX_JOBS:
                raise Misplaced(1, f"with this file, the schedule has more than {MAX_JOBS:,} jobs")
            jobs += len(file.nodes)
            yield file
        except Misplaced as error:
            schedule.problems.append(problem := f"{schedule.shown(path)}:{error.line}: {error}")
            with suppress(Misplaced):
                for node in job_nodes(document) if document else []:
                    note_broken(schedule, node, problem)
        except Invalid as error:
            schedule.problems.append(f"{main.path}:{main.document.line_of('include')}: include: {error}")


def included_file(path: str, document: Node, main: JobFile) -> JobFile:
    refuse_other_shapes(document)
    for name in document.entries():
        if name in Settings.keys() and name not in Included.keys():  # noqa: SIM118
            problem = f"an included file has only 'jobs' and 'defaults'. Move {quoted(name)} to the main file"
            raise Misplaced(document.line_of(name), problem)
    context = main.context._replace(folder=os.path.dirname(path))
    own = Included.parse(document, context).defaults
    return JobFile(path, context, inherit(main.defaults, own or {}), document)
