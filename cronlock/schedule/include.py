"""The key `include`: more files with jobs. A broken one stops only its own jobs."""

import os
from contextlib import suppress

from cronlock.errors import Invalid
from cronlock.idle import matching_paths
from cronlock.schedule.build import JobFile, job_nodes, note_broken
from cronlock.schedule.document import MAX_JOBS, Misplaced, Node, Usage, parse_document
from cronlock.schedule.env_file import read_ordinary_file
from cronlock.schedule.inherit import inherit
from cronlock.schedule.selection import is_glob
from cronlock.schedule.settings import Included, Schedule, Settings, refuse_other_shapes
from cronlock.text import quoted


def read_included(schedule: Schedule, main: JobFile, usage: Usage) -> list[JobFile]:
    """The included files that can be used, in order. The others go to the schedule's `problems`."""
    files = []
    job_count = len(main.nodes)
    for path in _find_paths(schedule, main):
        document = None
        try:
            document = _read_document(schedule, path, usage)
            file = _job_file(path, document, main)
            if job_count + len(file.nodes) > MAX_JOBS:
                raise Misplaced(1, f"with this file, the schedule has more than {MAX_JOBS:,} jobs")
            job_count += len(file.nodes)
            files.append(file)
        except Misplaced as error:
            _report_broken_file(schedule, path, document, error)
        except Invalid as error:
            _report_at_include(schedule, main, str(error))
    return files


def _find_paths(schedule: Schedule, main: JobFile) -> list[str]:
    """The paths of the included files in order, each file once."""
    paths = []
    seen = {_identity(main.path)}
    for written in schedule.include:
        for path in _paths_matching(written, schedule, main):
            if is_glob(written) and os.path.isdir(path):
                continue
            identity = _identity(path)
            if identity not in seen:
                seen.add(identity)
                paths.append(path)
    return paths


def _paths_matching(written: str, schedule: Schedule, main: JobFile) -> list[str]:
    """What one entry of `include` matches. That is also noted in `schedule.globs`."""
    pattern = _absolute_pattern(written, main.context.folder)
    try:
        paths = schedule.globs.setdefault(pattern, matching_paths(pattern))
    except OSError as error:
        _report_at_include(schedule, main, f"{quoted(written)} {error}")
        return []
    if not paths:
        problem = _why_nothing_matches(written, main.context.folder)
        if problem:
            _report_at_include(schedule, main, problem)
    return paths


def _absolute_pattern(written: str, folder: str) -> str:
    import glob

    if written.startswith("~"):
        home, _, rest = written.partition("/")
        return os.path.join(glob.escape(os.path.expanduser(home)), rest)
    return os.path.join(glob.escape(folder), written)


def _identity(path: str) -> object:
    """The same for all paths that lead to one file."""
    with suppress(OSError):
        facts = os.stat(path)
        return facts.st_dev, facts.st_ino
    return path


def _why_nothing_matches(written: str, folder: str) -> str | None:
    """The problem, if it is one. A glob may match nothing, but not because its folder is closed to us."""
    path = os.path.join(folder, os.path.expanduser(written))
    try:
        if is_glob(written):
            os.listdir(os.path.dirname(path))
        else:
            os.stat(path)
    except OSError as error:
        if isinstance(error, PermissionError) or not is_glob(written):
            return f"cannot read {error.filename}: {error.strerror}"
    return None


def _read_document(schedule: Schedule, path: str, usage: Usage) -> Node:
    """Parses a file. It becomes one of the schedule's sources even if it is broken, unless it is too big."""
    data = schedule.sources[path] if path in schedule.sources else read_ordinary_file(path)
    usage.check_size(data)
    schedule.sources[path] = data
    schedule.included.append(path)
    return parse_document(data, usage)


def _job_file(path: str, document: Node, main: JobFile) -> JobFile:
    refuse_other_shapes(document)
    only_in_main_file = Settings.keys().keys() - Included.keys()
    for name in document.entries():
        if name in only_in_main_file:
            problem = f"an included file has only 'jobs' and 'defaults'. Move {quoted(name)} to the main file"
            raise Misplaced(document.line_of(name), problem)
    context = main.context._replace(folder=os.path.dirname(path))
    own_defaults = Included.parse(document, context).defaults or {}
    return JobFile(path, context, inherit(main.defaults, own_defaults), document)


def _report_at_include(schedule: Schedule, main: JobFile, problem: str) -> None:
    schedule.problems.append(f"{main.path}:{main.document.line_of('include')}: include: {problem}")


def _report_broken_file(schedule: Schedule, path: str, document: Node | None, error: Misplaced) -> None:
    """Its jobs count as broken, as far as their names can be read."""
    problem = f"{schedule.shown(path)}:{error.line}: {error}"
    schedule.problems.append(problem)
    if document is None:
        return
    with suppress(Misplaced):
        for node in job_nodes(document):
            note_broken(schedule, node, problem)
