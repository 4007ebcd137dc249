"""`cronlock why`: what became of one slot of each job."""

from collections.abc import Iterator
from datetime import datetime
from functools import cached_property, partial
from itertools import islice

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
    show_json_by_job,
    source_in_words,
    whole_groups,
)
from cronlock.cli.slot_option import instant_for
from cronlock.cli.terminal import local_time, say
from cronlock.records.pauses import pause_of
from cronlock.records.run import Outcome, Run
from cronlock.records.servers import Server, read_servers
from cronlock.reports.activity import Jobs
from cronlock.reports.explain import Blocker, Explainer, Explanation
from cronlock.reports.groups import sum_up_slots
from cronlock.reports.verdicts import came_too_late
from cronlock.reports.words import MOST_NAMED, params_in_words, some_of
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.servers import only_servers_paused
from cronlock.text import command_line, iso, relative


@click.command("why")
@options.names_argument
@options.tag_option
@click.option(
    "--at", type=options.MOMENT, help="Explain this slot, like 2026-03-27T03:00, or a date for that day's."
)
@options.json_option
@options.with_schedule(required=False, or_last_good=True)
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
    answers = _read_answers(backend, schedule, jobs, at)
    if as_json:
        show_json_by_job(schedule, {name: answers[name].public(name) for name in jobs}, names, tags)
    else:
        _show(jobs, answers, whole_groups(schedule, names, tags))


def _read_answers(
    backend: Backend, schedule: Schedule, jobs: Jobs, at: datetime | None
) -> dict[str, "_Answers"]:
    """Returns, by each job's name, the answers for all the jobs of its time zone."""
    jobs_by_zone: dict[Zone, dict[str, Job | None]] = {}
    for name, job in jobs.items():
        zone = job.timing.zone if job else schedule.timezone
        jobs_by_zone.setdefault(zone, {})[name] = job
    answers: dict[str, _Answers] = {}
    for zone, jobs_of_zone in jobs_by_zone.items():
        answers |= dict.fromkeys(jobs_of_zone, _Answers(backend, schedule, jobs_of_zone, at, zone))
    return answers


def _show(jobs: Jobs, answers: dict[str, "_Answers"], whole: dict[str, Job]) -> None:
    """A job in `whole` is shown once, in the place of its first item."""
    shown_groups = set()
    for name, job in jobs.items():
        if name in whole:
            say(f"{name} has no items, so nothing is due.")
        elif not job or job.group not in whole:
            answers[name].show(name)
        elif job.group not in shown_groups:
            shown_groups.add(job.group)
            answers[name].show_group(whole[job.group])


class _Answers:
    """Explains one slot of each of some jobs, as text or as JSON, with the times in one zone."""

    def __init__(
        self, backend: Backend, schedule: Schedule, jobs: Jobs, at: datetime | None, zone: Zone
    ) -> None:
        self._backend = backend
        self._schedule = schedule
        self._zone = zone
        self._local_time = partial(local_time, zone=zone)
        explainer = Explainer(backend, schedule, self._local_time)
        times = {name: instant_for(job, at, schedule.timezone) if at else None for name, job in jobs.items()}
        self._explanations = explainer.explain_each(times)
        self._snapshot = explainer.snapshot_of(jobs)

    def public(self, name: str) -> dict[str, object]:
        explanation = self._explanations[name]
        job = self._schedule.find(name)
        return {
            "job": name,
            "slot": iso(explanation.slot) if explanation.slot else explanation.slot,
            "verdict": explanation.verdict,
            "explanation": " ".join(self._sentences(name, explanation)),
            "evidence": [run.public() for run in explanation.evidence],
            "notes": [*_what_to_do(explanation), *self._notes(name, explanation)],
            "cause": _public_cause(explanation),
            "held_up_by": [
                {"job": needed.tracked.name, "slot": iso(needed.slot)} for needed in explanation.held_up_by
            ],
            "repair": explanation.repair,
            "description": job.description if job and job.description else None,
        }

    def show(self, name: str) -> None:
        explanation = self._explanations[name]
        self._show_slot(name, explanation)
        notes = [*_what_to_do(explanation), *self._notes(name, explanation)]
        _show_notes(self._schedule.find(name), notes)

    def show_group(self, group: Job) -> None:
        """Sums up a job with `for_each`."""
        by_item = {item: self._explanations[job.name] for item, job in group.items.items()}
        explanations = list(by_item.values())
        in_trouble = {
            group.items[item].name: explanation
            for item, explanation in by_item.items()
            if explanation.repairs or explanation.awaited_retry
        }
        if _did_not_run_for_one_reason(explanations):
            self._show_slot(group.name, _as_one(explanations))
        else:
            self._show_summary(group, by_item)
            self._show_items(group, in_trouble)

        first = explanations[0]
        troubles = list(in_trouble.values())
        typical = troubles[0] if troubles else first
        notes = [*_what_to_do(_with_repairs_of(troubles, first)), *self._notes(group.name, typical)]
        _show_notes(group, notes)

    def _show_summary(self, group: Job, by_item: dict[str, Explanation]) -> None:
        slot = next(iter(by_item.values())).slot
        subject = f"{group.name}, for {self._local_time(slot)}" if slot else group.name
        summary = sum_up_slots({item: explanation.status for item, explanation in by_item.items()})
        say(f"{subject}: {summary}.")

    def _show_items(self, group: Job, by_name: dict[str, Explanation]) -> None:
        for name in list(by_name)[:MOST_NAMED]:
            self._show_slot(name, by_name[name], names_runs=False)
        if len(by_name) > MOST_NAMED:
            each_item = command_line("why", f"{group.name}/*")
            say(f"For the other {len(by_name) - MOST_NAMED:,}, see `{each_item}`.")

    def _show_slot(self, name: str, explanation: Explanation, names_runs: bool = True) -> None:
        """Prints the verdict and what the runs printed. With `names_runs`, each run gets a line too."""
        for sentence in self._sentences(name, explanation):
            say(sentence)
        for run in [*explanation.evidence, *_runs_of_cause(explanation)]:
            if names_runs:
                say(f"  {self._run_in_words(run, name)}")
            for line in output_lines(run):
                say(line)

    def _run_in_words(self, run: Run, job_in_question: str) -> str:
        who = run.server if run.job == job_in_question else f"{run.job} on {run.server}"
        params = f", with {params_in_words(run.params)}" if run.params else ""
        return f"{who}, at {self._local_time(run.started_at)}{params}: {in_zone(run.in_words(), self._zone)}"

    def _sentences(self, name: str, explanation: Explanation) -> Iterator[str]:
        """What became of the slot, what holds it up, and the first cause of that."""
        subject = f"{name}, for {self._local_time(explanation.slot)}," if explanation.slot else name
        yield f"{subject} {explanation.words}."
        for needed_name, slots in _by_written_job(explanation.held_up_by).items():
            if len(slots) > 1 or _is_another_first_cause(slots[0], explanation):
                yield f"It is held up by {needed_name}, with {self._sum_up_needed(slots)}."
        if explanation.cause:
            cause_name, cause = explanation.cause
            if cause.slot:
                yield f"The first cause: {cause_name}, for {self._local_time(cause.slot)}, {cause.words}."

    def _sum_up_needed(self, slots: list[Blocker]) -> str:
        has_several_times = len({needed.slot for needed in slots}) > 1
        statuses = {self._label(needed, has_several_times): needed.status for needed in slots}
        return sum_up_slots(statuses, names_all=True)

    def _label(self, needed: Blocker, with_time: bool) -> str:
        """What tells this slot from the others of its job: its item, its time, or both."""
        job = needed.tracked.job
        when = self._local_time(needed.slot)
        if not job or not job.item:
            return when
        return f"{job.item} for {when}" if with_time else job.item

    def _notes(self, name: str, explanation: Explanation) -> Iterator[str]:
        job = self._schedule.find(name) or self._schedule.find_group(name)
        if explanation.claim and not (job and job.is_group):
            yield f"{explanation.claim.server} has the slot's claim"

        servers_paused = only_servers_paused(job, self._snapshot) if job else None
        if _no_server_came_to_it(explanation):
            if not servers_paused and _may_be_for_lack_of_ticks(job, explanation):
                yield from self._notes_on_cron()
            yield from self._notes_on_other_servers(explanation)

        if pause := pause_of(self._snapshot.pauses, job or self._snapshot.named(name).id):
            yield f"now: {in_zone(pause.in_words(), self._zone)}"
        if servers_paused:
            yield f"now: {in_zone(servers_paused, self._zone)}"
        if job:
            yield from islice(self._notes_on_troubles(job), MOST_NAMED)
        else:
            yield self._note_on_absent_job(name)

    def _notes_on_troubles(self, job: Job) -> Iterator[str]:
        """Those that no run's outcome shows."""
        for each in job.runs_as:
            for trouble in self._snapshot.named(each.name).record.lasting_troubles:
                if trouble.event in ("hook_failed", "stuck"):
                    where = f"on {trouble.server}, for {self._local_time(trouble.slot)}"
                    reason = in_zone(trouble.reason or "", self._zone)
                    yield f"now: {each.name} {trouble.what} {where}: {reason}"

    def _notes_on_cron(self) -> Iterator[str]:
        """For a slot that nobody took, perhaps because no server ticks."""
        if latest := self._latest_server:
            when = relative(latest.seen_at, self._snapshot.real_time)
            yield f"the last server to have a job due was {latest.name}, {when}"
        else:
            yield f"no server has been seen in {source_in_words(self._schedule, self._backend)}"
        yield "check that cron runs `cronlock run`, and that the servers reach the backend"

    def _notes_on_other_servers(self, explanation: Explanation) -> Iterator[str]:
        """For a verdict that rests on this server's schedule and backend, which others may not share."""
        digest = self._schedule.digest
        others = [server.name for server in self._snapshot.servers if server.schedule not in (None, digest)]
        if others and self._schedule.path:
            yield f"this goes by the schedule here; a different one was last used on {some_of(others)}"
        if explanation.verdict in ("not_taken", "missed", "unknown") and not self._backend.store.shared:
            yield "this backend is local, so it knows nothing of other machines"

    def _note_on_absent_job(self, name: str) -> str:
        if name in self._schedule.broken_names:
            return (
                "now: it has an error in this server's schedule, so it does not run here. "
                "See `cronlock check`"
            )
        return "it is not in this server's schedule, so only the slots on record are known"

    @cached_property
    def _latest_server(self) -> Server | None:
        return max(read_servers(self._backend), key=lambda server: server.seen_at, default=None)


def _show_notes(job: Job | None, notes: list[str]) -> None:
    for note in notes:
        say(f"  {note}")
    if job and job.description:
        say(f"  description: {' '.join(job.description.split())}")


def _what_to_do(explanation: Explanation) -> Iterator[str]:
    if explanation.repair:
        which = "that" if explanation.cause else "this"
        yield f"to run {which} slot, and then what waits for it: {explanation.repair}"
    retry_id = explanation.awaited_retry
    if not retry_id and explanation.cause:
        _, cause = explanation.cause
        retry_id = cause.awaited_retry
    if retry_id:
        yield f"a retry is waiting to run it: the request {retry_id}. See `cronlock status`"


def _public_cause(explanation: Explanation) -> dict[str, str] | None:
    if not explanation.cause:
        return None
    name, cause = explanation.cause
    return {"job": name, "slot": iso(cause.slot or 0), "verdict": cause.verdict}


def _runs_of_cause(explanation: Explanation) -> list[Run]:
    if not explanation.cause:
        return []
    _, cause = explanation.cause
    if cause.verdict == "ran":
        # A wait that has ended would point the reader further up the chain, where nothing is wrong.
        return [run for run in cause.evidence if run.outcome != Outcome.WAITING]
    return list(cause.evidence)


def _no_server_came_to_it(explanation: Explanation) -> bool:
    return not explanation.claim and all(run.outcome == Outcome.MISSED for run in explanation.evidence)


def _may_be_for_lack_of_ticks(job: Job | None, explanation: Explanation) -> bool:
    """Whether nobody took the slot, and neither its needs nor a late deployment explain that."""
    if explanation.verdict not in ("not_taken", "missed") or explanation.cause:
        return False
    return not (job and came_too_late(job, explanation.status))


def _by_written_job(slots: tuple[Blocker, ...]) -> dict[str, list[Blocker]]:
    """Groups the slots by their job's name. The items of a job with `for_each` go together."""
    by_name: dict[str, list[Blocker]] = {}
    for needed in slots:
        job = needed.tracked.job
        name = job.group if job and job.group else needed.tracked.name
        by_name.setdefault(name, []).append(needed)
    return by_name


def _is_another_first_cause(needed: Blocker, explanation: Explanation) -> bool:
    """Whether the slot is a first cause, in another job than the one that the explanation gives."""
    if not needed.is_first_cause or not explanation.cause:
        return False
    cause_name, _ = explanation.cause
    return needed.tracked.name != cause_name


def _did_not_run_for_one_reason(items: list[Explanation]) -> bool:
    return len(items) > 1 and all(item.words == items[0].words and item.verdict != "ran" for item in items)


def _as_one(items: list[Explanation]) -> Explanation:
    """One explanation for items that have the same words, with all that holds up any of them."""
    held_up_by = {(needed.tracked, needed.slot): needed for item in items for needed in item.held_up_by}
    return items[0]._replace(evidence=(), held_up_by=tuple(held_up_by.values()))


def _with_repairs_of(items: list[Explanation], explanation: Explanation) -> Explanation:
    """The explanation with all the items' repairs, and the first retry and cause among them."""
    return explanation._replace(
        repairs=tuple(repair for item in items for repair in item.repairs),
        awaited_retry=next((item.awaited_retry for item in items if item.awaited_retry), None),
        cause=next((item.cause for item in items if item.cause), None),
    )
