"""The key `needs`: an order in which to settle the jobs, what is wrong with a need, and the links."""

from collections.abc import Mapping, Sequence

from cronlock.schedule.job import Job
from cronlock.schedule.need_key import Need
from cronlock.text import quoted

_LONGEST_CYCLE_SHOWN = 6

# Each of a job's needs, with the written job that it names, or one of whose items it names.
Targets = Sequence[tuple[Need, Job]]


def needs_first(needs: Mapping[str, Sequence[str]]) -> tuple[list[str], dict[str, str]]:
    """The names, each after those that it needs; and for the jobs on a cycle, that cycle in words."""
    ordered: dict[str, None] = {}
    cycles: dict[str, str] = {}
    for start in needs:
        # A list of our own, because a long chain would exhaust Python's stack.
        path, places = [(start, iter(needs[start]))], {start: 0}
        while path:
            job, remaining = path[-1]
            name = next(remaining, None)
            if name is None:
                ordered.setdefault(job)
                del path[-1], places[job]
            elif name in places:
                if job not in cycles and name not in cycles:
                    cycle = [member for member, _ in path[places[name] :]]
                    cycles.update(dict.fromkeys(cycle, _cycle_in_words(cycle)))
            elif name in needs and name not in ordered:
                places[name] = len(path)
                path.append((name, iter(needs[name])))
    return list(ordered), cycles


def _cycle_in_words(cycle: list[str]) -> str:
    if len(cycle) == 1:
        return "a job cannot need itself. Take its own name out, or write 'needs: null' against a default"
    shown = [*map(quoted, cycle[:_LONGEST_CYCLE_SHOWN])]
    if hidden := len(cycle) - len(shown):
        shown.append(f"{hidden:,} more")
    steps = " -> ".join([*shown, shown[0]])
    return f"these jobs wait for each other, so none could start: {steps}. Remove one of the needs"


def why_not_needable(job: Job) -> str | None:
    if not job.has_timing:
        return f"{quoted(job.name)} runs only on request, so it has no slot to wait for. Give it a timing"
    if not job.on_one_server:
        return (
            f"{quoted(job.name)} runs on every server, so there is no single result to wait for. "
            "Give it 'on_one_server: true'"
        )
    return None


def count_links_of_items(job: Job, targets: Targets) -> int:
    """How many links `link_needs` would make from an item or to one."""
    total = 0
    for need, target in targets:
        if target.is_group and need.job == target.name:
            namesakes = len(job.items.keys() & target.items.keys())
            total += namesakes + (len(job.runs_as) - namesakes) * len(target.items)
        else:
            total += len(job.items)
    return total


def link_needs(job: Job, targets: Targets) -> None:
    """Gives the job, or each of its items, the names of the very jobs that it waits for."""
    links = [
        (need._replace(group=need.job), target.items)
        if target.is_group and need.job == target.name
        else (need, None)
        for need, target in targets
    ]
    empty = tuple(need.job for need, items in links if items == {})
    for each in job.runs_as:
        each.need_by_name = found = {}
        for need, items in links:
            if items is None:  # An item that is named by itself goes by its own entry.
                found[need.job] = need
            else:
                for item in [items[each.item]] if each.item and each.item in items else items.values():
                    found.setdefault(item.name, need)
        each.needs, each.empty_needs = tuple(found), empty


def set_needed_by(jobs: Sequence[Job]) -> None:
    dependants: dict[str, list[str]] = {}
    for job in jobs:
        for name in job.needs if job.enabled else ():
            dependants.setdefault(name, []).append(job.name)
    for job in jobs if dependants else ():
        if job.name in dependants:
            job.needed_by = tuple(dependants[job.name])
