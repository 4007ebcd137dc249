"""The key `needs`: an order in which to settle the jobs, what is wrong with a need, and the links."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from cronlock.schedule.job import Job
from cronlock.schedule.needs_key import Need
from cronlock.text import quoted

_LONGEST_CYCLE_SHOWN = 6


class Target(NamedTuple):
    """One of a job's needs, with the written job that it names, or one of whose items it names."""

    need: Need
    job: Job

    @property
    def is_whole_group(self) -> bool:
        """Whether the need names a job with `for_each`, and not one item of it."""
        return self.job.is_group and self.need.job == self.job.name


def needs_first(needs: Mapping[str, Sequence[str]]) -> tuple[list[str], dict[str, str]]:
    """The names, each after those that it needs; and for the jobs on a cycle, that cycle in words."""
    ordered: dict[str, None] = {}
    cycles: dict[str, str] = {}
    for name, needed in needs.items():
        if needed:
            _add_after_its_needs(name, needs, ordered, cycles)
        else:
            ordered[name] = None
    return list(ordered), cycles


def _add_after_its_needs(
    start: str, needs: Mapping[str, Sequence[str]], ordered: dict[str, None], cycles: dict[str, str]
) -> None:
    """A depth-first search. It keeps its own stack, because a long chain would exhaust Python's."""
    # The jobs from `start` down to the present one, each with the needs that it has yet to visit.
    path = [(start, iter(needs[start]))]
    place_on_path = {start: 0}
    while path:
        job, remaining = path[-1]
        needed = next(remaining, None)
        if needed is None:
            ordered.setdefault(job)
            path.pop()
            del place_on_path[job]
        elif needed in place_on_path:
            if job not in cycles and needed not in cycles:
                cycle = [member for member, _ in path[place_on_path[needed] :]]
                cycles.update(dict.fromkeys(cycle, _cycle_in_words(cycle)))
        elif needed in needs and needed not in ordered:
            place_on_path[needed] = len(path)
            path.append((needed, iter(needs[needed])))


def _cycle_in_words(cycle: list[str]) -> str:
    if len(cycle) == 1:
        return "a job cannot need itself. Take its own name out, or write 'needs: null' against a default"
    shown = [quoted(name) for name in cycle[:_LONGEST_CYCLE_SHOWN]]
    if len(cycle) > _LONGEST_CYCLE_SHOWN:
        shown.append(f"{len(cycle) - _LONGEST_CYCLE_SHOWN:,} more")
    steps = " -> ".join([*shown, shown[0]])
    return f"these jobs wait for each other, so none could start: {steps}. Remove one of the needs"


def why_not_needable(job: Job) -> str | None:
    """Why no other job can wait for this one, if that is so."""
    if not job.has_timing:
        return f"{quoted(job.name)} runs only on request, so it has no slot to wait for. Give it a timing"
    if not job.on_one_server:
        return (
            f"{quoted(job.name)} runs on every server, so there is no single result to wait for. "
            "Give it 'on_one_server: true'"
        )
    return None


def count_links_of_items(job: Job, targets: Sequence[Target]) -> int:
    """How many links `link_needs` would make from an item or to one."""
    total = 0
    for target in targets:
        if target.is_whole_group:
            with_namesake = len(job.items.keys() & target.job.items.keys())
            without_namesake = len(job.runs_as) - with_namesake
            total += with_namesake + without_namesake * len(target.job.items)
        else:
            total += len(job.items)
    return total


def link_needs(job: Job, targets: Sequence[Target]) -> None:
    """Gives the job, or each of its items, the names of the very jobs that it waits for."""
    groups = [target for target in targets if target.is_whole_group]
    empty_groups = tuple(group.need.job for group in groups if not group.job.items)
    # Made once, and shared by all the items.
    need_through = {group.need.job: group.need._replace(group=group.need.job) for group in groups}
    for dependant in job.runs_as:
        need_by_name: dict[str, Need] = {}
        for need, needed in targets:
            if need.job in need_through:
                for item in _items_needed_by(dependant, needed):
                    need_by_name.setdefault(item.name, need_through[need.job])
            else:  # An item that is named by itself goes by its own entry, and not by its group's.
                need_by_name[need.job] = need
        dependant.need_by_name = need_by_name
        dependant.needs = tuple(need_by_name)
        dependant.empty_needs = empty_groups


def _items_needed_by(dependant: Job, group: Job) -> Iterable[Job]:
    """The dependant's namesake in the group, or else all of the group's items."""
    if dependant.item and dependant.item in group.items:
        return [group.items[dependant.item]]
    return group.items.values()


def set_needed_by(jobs: Sequence[Job]) -> None:
    """Gives each job the names of the enabled jobs that need it."""
    dependants: dict[str, list[str]] = {}
    for job in jobs:
        if job.needs and job.enabled:
            for name in job.needs:
                dependants.setdefault(name, []).append(job.name)
    for job in jobs:
        if job.name in dependants:
            job.needed_by = tuple(dependants[job.name])
