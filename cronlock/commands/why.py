from collections.abc import Iterator
from datetime import datetime
from functools import cached_property, partial

import click

from cronlock.backend.client import Backend
from cronlock.calendar.zones import Zone
from cronlock.cli import options
from cronlock.cli.fleet import (
    connect,
    find_jobs,
    in_zone,
    output_lines,
    require_jobs,
    show_each,
    where,
    whole_groups,
)
from cronlock.cli.terminal import local_time, say
from cronlock.records.pauses import pause_of
from cronlock.records.run import Outcome, Run
from cronlock.records.servers import Server, read_servers
from cronlock.reports.activity import Jobs
from cronlock.reports.explain import Explainer, Explanation, NeededSlot, came_too_late
from cronlock.reports.groups import sum_up_fates
from cronlock.reports.words import MOST_NAMED, params_in_words, some_of
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.servers import only_servers_paused
from cronlock.text import command_line, iso, relative


@click.command("why")
@options.names_argument
@options.tag_option
@click.option(
    "--at", type=options.MOMENT, help="Explain the slot at this time, for example 2026-03-27T03:00."
)
@options.json_option
@options.with_schedule(required=False)
def command(
    schedule: Schedule, names: tuple[str, ...], tags: tuple[str, ...], at: datetime | None, as_json: bool
) -> None:
    """Say what became of a job's last slot: who ran it, or what held it back.

    If the slot can be repaired, it gives the command for that. A job with `for_each` is summed up, and
    'NAME/*' shows each item.

    \b
    Examples:
      cronlock why backup
      cronlock why backup --at 2026-03-27T03:00
    """
    require_jobs(names, tags)
    backend = connect(schedule)
    jobs = find_jobs(schedule, backend, names, tags)
    instant = options.instant_of(at, schedule.timezone) if at else None
    by_zone: dict[Zone, dict[str, Job | None]] = {}
    for name, job in jobs.items():
        by_zone.setdefault(job.timing.zone if job else schedule.timezone, {})[name] = job
    answers = {zone: _Answers(backend, schedule, own, instant, zone) for zone, own in by_zone.items()}
    answer_for = {name: answers[zone] for zone, own in by_zone.items() for name in own}
    if as_json:
        show_each(schedule, {name: answer_for[name].public(name) for name in jobs}, names, tags)
        return
    whole = whole_groups(schedule, names, tags)
    unshown = set(whole)
    for name, job in jobs.items():
        if name in whole:
            say(f"{name} has no items, so nothing is due.")
        elif not job or job.group not in whole:
            answer_for[name].show(name)
        elif job.group in unshown:
            unshown.remove(job.group)
            answer_for[name].show_group(whole[job.group])


class _Answers:
    """For the jobs of one time zone."""

    def __init__(
        self, backend: Backend, schedule: Schedule, jobs: Jobs, at: float | None, zone: Zone
    ) -> None:
        self._backend, self._schedule, self._zone = backend, schedule, zone
        self._spell = partial(local_time, zone=zone)
        explainer = Explainer(backend, schedule, self._spell)
        self._found, self._reading = explainer.explain_each(jobs, at), explainer.reading_of(jobs)

    def public(self, name: str) -> dict[str, object]:
        found, job = self._found[name], self._schedule.find(name)
        cause = found.cause and {
            "job": found.cause[0],
            "slot": iso(found.cause[1].slot or 0),
            "verdict": found.cause[1].verdict,
        }
        return {
            "job": name,
            "slot": found.slot and iso(found.slot),
            "verdict": found.verdict,
            "explanation": " ".join(self._sentences(name, found)),
            "evidence": [run.public() for run in found.evidence],
            "notes": [*self._what_to_do(found), *self._notes(name, found)],
            "cause": cause,
            "held_up_by": [{"job": each.account.name, "slot": iso(each.slot)} for each in found.held_up_by],
            "repair": found.repair,
            "description": (job and job.description) or None,
        }

    def show(self, name: str) -> None:
        found = self._found[name]
        self._show_slot(name, found)
        self._show_notes(self._schedule.find(name), [*self._what_to_do(found), *self._notes(name, found)])

    def show_group(self, group: Job) -> None:
        items = {item: self._found[job.name] for item, job in group.items.items()}
        first = next(iter(items.values()))
        shown = {
            group.items[item].name: each for item, each in items.items() if each.repairs or each.awaited_retry
        }
        if len(items) > 1 and all(
            each.words == first.words and each.verdict != "ran" for each in items.values()
        ):
            needed = {each[:2]: each for found in items.values() for each in found.held_up_by}
            self._show_slot(group.name, first._replace(evidence=(), held_up_by=tuple(needed.values())))
        else:
            summed_up = sum_up_fates({item: each.fate for item, each in items.items()})
            say(f"{group.name}{f', for {self._spell(first.slot)}' if first.slot else ''}: {summed_up}.")
            for name in list(shown)[:MOST_NAMED]:
                self._show_slot(name, shown[name], with_evidence=False)
            if len(shown) > MOST_NAMED:
                each_item = command_line("why", f"{group.name}/*")
                say(f"For the other {len(shown) - MOST_NAMED:,}, see `{each_item}`.")
        every = first._replace(
            repairs=tuple(repair for each in shown.values() for repair in each.repairs),
            awaited_retry=next(filter(None, (each.awaited_retry for each in shown.values())), None),
            cause=next(filter(None, (each.cause for each in shown.values())), None),
        )
        typical = next(iter(shown.values()), first)
        self._show_notes(group, [*self._what_to_do(every), *self._notes(group.name, typical)])

    def _show_slot(self, name: str, found: Explanation, with_evidence: bool = True) -> None:
        """Without the evidence, there is still what the runs printed."""
        for line in self._sentences(name, found):
            say(line)
        for run in [*found.evidence, *(_without_old_waits(found.cause[1]) if found.cause else ())]:
            if with_evidence:
                whose = "" if run.job == name else f"{run.job} on "
                words = in_zone(run.in_words(), self._zone)
                params = f", with {params_in_words(run.params)}" if run.params else ""
                say(f"  {whose}{run.server}, at {self._spell(run.started_at)}{params}: {words}")
            for line in output_lines(run):
                say(line)

    def _show_notes(self, job: Job | None, notes: list[str]) -> None:
        for note in [
            *notes,
            *([f"description: {' '.join(job.description.split())}"] if job and job.description else []),
        ]:
            say(f"  {note}")

    def _sentences(self, name: str, found: Explanation) -> Iterator[str]:
        yield f"{name}{f', for {self._spell(found.slot)},' if found.slot else ''} {found.words}."
        by_job: dict[str, list[NeededSlot]] = {}
        for each in found.held_up_by:
            by_job.setdefault((each.account.job and each.account.job.group) or each.account.name, []).append(
                each
            )
        for needed, own in by_job.items():
            is_another_cause = own[0].is_first_cause and found.cause and own[0].account.name != found.cause[0]
            if own[1:] or is_another_cause:
                has_several_slots = len({each.slot for each in own}) > 1
                fates = {self._label(each, has_several_slots): each.fate for each in own}
                yield f"It is held up by {needed}, with {sum_up_fates(fates, names_all=True)}."
        if found.cause and (root := found.cause[1]).slot:
            yield f"The first cause: {found.cause[0]}, for {self._spell(root.slot)}, {root.words}."

    def _label(self, needed: NeededSlot, with_slot: bool) -> str:
        item, slot = needed.account.job.item if needed.account.job else None, self._spell(needed.slot)
        return f"{item} for {slot}" if item and with_slot else item or slot

    def _what_to_do(self, found: Explanation) -> Iterator[str]:
        if found.repair:
            which = "that" if found.cause else "this"
            yield f"to run {which} slot, and then what waits for it: {found.repair}"
        if retry := found.awaited_retry or (found.cause and found.cause[1].awaited_retry):
            yield f"a retry is waiting to run it: the request {retry}. See `cronlock status`"

    def _notes(self, name: str, found: Explanation) -> Iterator[str]:
        schedule, reading = self._schedule, self._reading
        job = schedule.find(name) or schedule.find_group(name)
        if found.claim and not (job and job.is_group):
            yield f"{found.claim.server} has the slot's claim"
        servers_paused = only_servers_paused(job, reading) if job else None
        if all(run.outcome == Outcome.MISSED for run in found.evidence) and not found.claim:
            has_other_cause = servers_paused or found.cause or (job and came_too_late(job, found.fate))
            yield from self._about_the_servers(found, may_be_cron=not has_other_cause)
        pause = pause_of(reading.pauses, job or reading.accounts[name].id)
        for words in filter(None, [pause.in_words() if pause else None, servers_paused]):
            yield f"now: {in_zone(words, self._zone)}"
        if not job and name in schedule.broken_names:
            yield (
                "now: it has an error in this server's schedule, so it does not run here. "
                "See `cronlock check`"
            )
        elif not job:
            yield "it is not in this server's schedule, so only the slots on record are known"

    def _about_the_servers(self, found: Explanation, may_be_cron: bool) -> Iterator[str]:
        """What bears on a verdict that rests on this server's schedule and on there being no record."""
        schedule, now = self._schedule, self._reading.real_time
        if found.verdict in ("not_taken", "missed") and may_be_cron:
            if latest := self._latest_server:
                yield f"the last server to have a job due was {latest.name}, {relative(latest.seen_at, now)}"
            else:
                yield f"no server has been seen in {where(schedule, self._backend)}"
            yield "check that cron runs `cronlock run`, and that the servers reach the backend"
        others = [each.name for each in self._reading.servers if each.schedule not in (None, schedule.digest)]
        if others and schedule.path:
            yield f"this goes by the schedule here; a different one was last used on {some_of(others)}"
        if found.verdict in ("not_taken", "missed", "unknown") and not self._backend.store.shared:
            yield "this backend is local, so it knows nothing of other machines"

    @cached_property
    def _latest_server(self) -> Server | None:
        return max(read_servers(self._backend), key=lambda server: server.seen_at, default=None)


def _without_old_waits(cause: Explanation) -> list[Run]:
    """A wait that has ended would point the reader further up the chain, where nothing is wrong."""
    return [run for run in cause.evidence if run.outcome != Outcome.WAITING or cause.verdict != "ran"]
