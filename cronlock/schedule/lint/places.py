"""Puts the file and line before a message. To save memory, a loaded schedule keeps no key's line."""

from cronlock.schedule.build import job_nodes, name_in
from cronlock.schedule.document import Node, parse_document
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.text import quoted


class Places:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._main = schedule.path or ""
        self._documents: dict[str, Node] = {}
        self._jobs: dict[tuple[str, int, str], Node] = {}

    def at_top(self, key: str, problem: str) -> str:
        return f"{self._main}:{self._document(self._main).line_of(key)}: {key}: {problem}"

    def in_job(self, job: Job, key: str, problem: str) -> str:
        self._document(job.path)
        own = self._jobs[job.path, job.line, job.name].find_key(key)
        for path in [] if own else [job.path, self._main]:
            defaults = self._document(path).entries().get("defaults")
            if defaults and (shared := defaults.find_key(key)):
                return f"{self._schedule.shown(path)}:{shared.line}: defaults: {key}: {problem}"
        return (
            f"{self._schedule.shown(job.path)}:{(own or job).line}: job {quoted(job.name)}: {key}: {problem}"
        )

    def _document(self, path: str) -> Node:
        if path not in self._documents:
            self._documents[path] = document = parse_document(self._schedule.sources[path])
            self._jobs.update({(path, node.line, name_in(node)): node for node in job_nodes(document)})
        return self._documents[path]
