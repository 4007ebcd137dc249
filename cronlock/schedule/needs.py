"""The key `needs`: an order in which to settle the jobs, and what is wrong with a job's needs."""

from collections.abc import Collection, Mapping

from cronlock.schedule.job import Job
from cronlock.text import quoted, suggestion

_LONGEST_CYCLE_SHOWN = 6


def needs_first(jobs: Mapping[str, Job]) -> tuple[list[Job], dict[str, str]]:
    """The jobs, each after those that it needs; and for the jobs on a cycle, that cycle in words."""
    ordered: dict[str, Job] = {}
    cycles: dict[str, str] = {}
    for start in jobs.values():
        # A list of our own, because a long chain would exhaust Python's stack.
        path, places = [(start, iter(start.needs))], {start.name: 0}
        while path:
            job, remaining = path[-1]
            name = next(remaining, None)
            if name is None:
                ordered.setdefault(job.name, job)
                del path[-1], places[job.name]
            elif name in places:
                if job.name not in cycles and name not in cycles:
                    cycle = [member.name for member, _ in path[places[name] :]]
                    cycles.update(dict.fromkeys(cycle, _cycle_in_words(cycle)))
            elif name in jobs and name not in ordered:
                places[name] = len(path)
                path.append((jobs[name], iter(jobs[name].needs)))
    return list(ordered.values()), cycles


def _cycle_in_words(cycle: list[str]) -> str:
    if len(cycle) == 1:
        return "a job cannot need itself. Take its own name out, or write 'needs: null' against a default"
    shown = [*map(quoted, cycle[:_LONGEST_CYCLE_SHOWN])]
    if hidden := len(cycle) - len(shown):
        shown.append(f"{hidden:,} more")
    steps = " -> ".join([*shown, shown[0]])
    return f"these jobs wait for each other, so none could start: {steps}. Remove one of the needs"


def unusable_need(job: Job, good: Mapping[str, Job], written: Collection[str], suggest: bool) -> str | None:
    """`good` has the jobs without an error, and `written` the names of all."""
    for name in job.needs:
        if name not in written:
            hint = suggestion(name, set(written) - {job.name}) if suggest else ""
            return (
                f"there is no job named {quoted(name)}.{hint or ' Give the exact name, not a glob or a tag'}"
            )
        if name not in good:
            return f"{quoted(name)} has an error, so this job cannot run either. Correct that one first"
        if not good[name].on_one_server:
            return (
                f"{quoted(name)} runs on every server, so there is no single result to wait for. "
                "Give it 'on_one_server: true'"
            )
    return None


def set_needed_by(jobs: Mapping[str, Job]) -> None:
    dependants: dict[str, list[str]] = {}
    for job in jobs.values():
        for name in job.needs if job.enabled else ():
            dependants.setdefault(name, []).append(job.name)
    for name, names in dependants.items():
        jobs[name].needed_by = tuple(names)
