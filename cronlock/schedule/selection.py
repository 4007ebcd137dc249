"""Which jobs the names, globs and tags of a command line mean."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from cronlock.errors import Invalid
from cronlock.schedule.job import Job
from cronlock.text import quoted, suggestion

_SEE_LIST = " `cronlock list` shows the jobs"


def matching_names(
    jobs: Mapping[str, Job | None], names: Sequence[str], tags: Sequence[str] = ()
) -> list[str]:
    """The keys of `jobs` that any of the names, globs or tags picks, in the mapping's order.

    With no names and no tags, that is all of them. A name that is a key picks only that key, even if it
    looks like a glob. The name of a job with `for_each` picks its items.
    A key whose value is None (a broken job, or a name given to `exec`) has no tags.
    Raises `Invalid`, with a suggestion, for a name, glob or tag that picks nothing.
    """
    if not names and not tags:
        return list(jobs)
    picked: set[str] = set()
    for name in names:
        if not (found := names_like(name, jobs)):
            raise _unknown_job(name, jobs)
        picked.update(found)
    for tag in tags:
        if not (found := [name for name, job in jobs.items() if job and tag in job.tags]):
            known = {other for job in jobs.values() if job for other in job.tags}
            raise Invalid(f"no job has the tag {quoted(tag)}.{suggestion(tag, known) or _SEE_LIST}")
        picked.update(found)
    return [name for name in jobs if name in picked]


def names_like(name: str, jobs: Mapping[str, object]) -> list[str]:
    if isinstance(jobs.get(name), Job):
        return [name]
    groups = {other: job.group for other, job in jobs.items() if isinstance(job, Job) and job.group}
    exact = [name] * (name in jobs) + [other for other, group in groups.items() if group == name]
    if exact or not is_glob(name):
        return exact
    return [
        other
        for other in jobs
        if fnmatchcase(other, name) or (other in groups and fnmatchcase(groups[other], name))
    ]


def is_glob(name: str) -> bool:
    return any(sign in name for sign in "*?[")


def _unknown_job(name: str, jobs: Mapping[str, Job | None]) -> Invalid:
    problem = "no job's name matches" if is_glob(name) else "there is no job named"
    item = next((key for key, job in jobs.items() if job and job.item == name), None)
    known = {job.group or job.name if job else key for key, job in jobs.items()}
    hint = suggestion(item, [item]) if item else suggestion(name, known)
    return Invalid(f"{problem} {quoted(name)}.{hint or _SEE_LIST}")
