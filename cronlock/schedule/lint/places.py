"""Puts the file and line before a message. To save memory, a loaded schedule keeps no key's line."""

from cronlock.schedule.build import job_nodes, name_in
from cronlock.schedule.document import Node, parse_document
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.text import quoted


class Places:
    """Finds the line of a key, by parsing its file again."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._main = schedule.path or ""
        self._documents: dict[str, Node] = {}
        # For each file, its jobs by line and name.
        self._jobs: dict[str, dict[tuple[int, str], Node]] = {}

    def at_top(self, key: str, problem: str) -> str:
        """The message for a top-level key."""
        return f"{self._main}:{self._document(self._main).line_of(key)}: {key}: {problem}"

    def text_at_top(self, key: str) -> str:
        """A top-level key's value as it is written, or nothing."""
        node = self._document(self._main).entries().get(key)
        return node.text if node else ""

    def in_job(self, job: Job, key: str, problem: str) -> str:
        """The message for a job's key. If the job inherits it, the place is under `defaults`."""
        own_key = self._node_of(job).find_key(key)
        if own_key is None:
            for path in (job.path, self._main):
                if default := self._find_default(path, key):
                    return f"{self._schedule.shown(path)}:{default.line}: defaults: {key}: {problem}"
        line = own_key.line if own_key else job.line
        return f"{self._schedule.shown(job.path)}:{line}: job {quoted(job.name)}: {key}: {problem}"

    def _find_default(self, path: str, key: str) -> Node | None:
        defaults = self._document(path).entries().get("defaults")
        return defaults.find_key(key) if defaults else None

    def _node_of(self, job: Job) -> Node:
        if job.path not in self._jobs:
            nodes = job_nodes(self._document(job.path))
            self._jobs[job.path] = {(node.line, name_in(node)): node for node in nodes}
        return self._jobs[job.path][job.line, job.name]

    def _document(self, path: str) -> Node:
        if path not in self._documents:
            self._documents[path] = parse_document(self._schedule.sources[path])
        return self._documents[path]
