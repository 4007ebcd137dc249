"""A job's chain as the rows of a tree, for `list` and the web view."""

from typing import Literal, NamedTuple

from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule

_DEEPEST = 20


class Link(NamedTuple):
    """One row of the tree."""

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
    links = []
    expanded = set()
    to_visit: list[tuple[Job, tuple[bool, ...]]] = [(job, ())]
    while to_visit:
        row, lasts = to_visit.pop()
        branches = _branches(schedule, row, direction)
        if branches and row.name in expanded:
            links.append(Link(row, lasts, "repeated"))
        elif branches and len(lasts) == _DEEPEST:
            links.append(Link(row, lasts, "too deep"))
        else:
            links.append(Link(row, lasts, None))
            expanded.add(row.name)
            for branch in reversed(branches):
                is_last = branch is branches[-1]
                to_visit.append((branch, (*lasts, is_last)))
    return links


def _branches(schedule: Schedule, job: Job, direction: str) -> list[Job]:
    """The rows under the job's."""
    names = dict.fromkeys(name for each in job.runs_as for name in getattr(each, direction))
    rows: dict[str, Job] = {}
    for name in names:
        found = schedule.find(name)
        if found is None:
            continue
        written_name = found.group or found.name
        if written_name in rows:  # A second item of the same job.
            rows[written_name] = schedule.find_group(written_name) or found
        else:
            rows[written_name] = found
    return list(rows.values())
