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
        found = names_like(name, jobs)
        if not found:
            raise _unknown_job(name, jobs)
        picked.update(found)
    for tag in tags:
        found = _names_with_tag(tag, jobs)
        if not found:
            raise _unknown_tag(tag, jobs)
        picked.update(found)
    return [name for name in jobs if name in picked]


def names_like(name: str, jobs: Mapping[str, object]) -> list[str]:
    """The keys of `jobs` that one name or glob picks. See `matching_names`."""
    if isinstance(jobs.get(name), Job):
        return [name]
    group_of = {item: job.group for item, job in jobs.items() if isinstance(job, Job) and job.group}
    its_items = [item for item, group in group_of.items() if group == name]
    if name in jobs:
        return [name, *its_items]
    if its_items or not is_glob(name):
        return its_items
    return [other for other in jobs if _matches(name, other, group_of.get(other))]


def _matches(glob: str, name: str, group: str | None) -> bool:
    """Whether the glob matches the job's name, or that of the job whose item it is."""
    if fnmatchcase(name, glob):
        return True
    return group is not None and fnmatchcase(group, glob)


def is_glob(name: str) -> bool:
    return any(sign in name for sign in "*?[")


def _names_with_tag(tag: str, jobs: Mapping[str, Job | None]) -> list[str]:
    return [name for name, job in jobs.items() if job and tag in job.tags]


def _unknown_tag(tag: str, jobs: Mapping[str, Job | None]) -> Invalid:
    known = {other for job in jobs.values() if job for other in job.tags}
    return Invalid(f"no job has the tag {quoted(tag)}.{suggestion(tag, known) or _SEE_LIST}")


def _unknown_job(name: str, jobs: Mapping[str, Job | None]) -> Invalid:
    problem = "no job's name matches" if is_glob(name) else "there is no job named"
    return Invalid(f"{problem} {quoted(name)}.{_suggest_job(name, jobs) or _SEE_LIST}")


def _suggest_job(name: str, jobs: Mapping[str, Job | None]) -> str:
    """It suggests the full name of an item that was named without its job, or else a similar name."""
    written_names = set()
    for full_name, job in jobs.items():
        if job is None:
            written_names.add(full_name)
        elif job.item == name:
            return suggestion(full_name, [full_name])
        else:
            written_names.add(job.group or job.name)
    return suggestion(name, written_names)
