"""A job's chain as the rows of a tree, for `list` and the web view."""

from typing import Literal, NamedTuple

from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule

_DEEPEST = 20


class Link(NamedTuple):
    job: Job
    # For each level from the top down to this row, whether the row at that level is the last of its parent.
    lasts: tuple[bool, ...]
    # Its own branches are left out: because they stand further up already, or because the tree is too deep.
    left_out: Literal["repeated", "too deep"] | None

    @property
    def depth(self) -> int:
        return len(self.lasts)


def chain(schedule: Schedule, job: Job, direction: Literal["needs", "needed_by"]) -> list[Link]:
    """The job itself at depth 0, and under each row the jobs that it needs, or that need it.

    Several items of one job make a single row, for the job as it is written.
    """
    links, expanded = [], set()
    waiting: list[tuple[Job, tuple[bool, ...]]] = [(job, ())]
    while waiting:
        job, lasts = waiting.pop()
        branches = _branches(schedule, job, direction)
        if branches and (job.name in expanded or len(lasts) == _DEEPEST):
            links.append(Link(job, lasts, "repeated" if job.name in expanded else "too deep"))
        else:
            links.append(Link(job, lasts, None))
            expanded.add(job.name)
            waiting += [(branch, (*lasts, branch is branches[-1])) for branch in reversed(branches)]
    return links


def _branches(schedule: Schedule, job: Job, direction: str) -> list[Job]:
    names = dict.fromkeys(name for each in job.runs_as for name in getattr(each, direction))
    rows: dict[str, Job] = {}
    for found in filter(None, map(schedule.find, names)):
        name = found.group or found.name
        rows[name] = (schedule.find_group(name) or found) if name in rows else found
    return list(rows.values())
