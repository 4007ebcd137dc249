import time
from collections.abc import Iterator
from datetime import datetime
from functools import partial

import click

from cronlock.backend.client import Backend
from cronlock.cli import options
from cronlock.cli.fleet import connect, find_jobs, output_lines, require_jobs, show_each, where
from cronlock.cli.terminal import local_time, say
from cronlock.records.pauses import pause_of, read_pauses
from cronlock.records.run import Outcome, Run
from cronlock.records.servers import read_servers, still_ticking
from cronlock.reports.explain import Explainer, Explanation
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.text import iso, listed, relative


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

    \b
    Examples:
      cronlock why backup
      cronlock why backup --at 2026-03-27T03:00
    """
    require_jobs(names, tags)
    backend = connect(schedule)
    jobs = find_jobs(schedule, backend, names, tags)
    answers = {name: _answer(schedule, backend, name, job, at, as_json) for name, job in jobs.items()}
    if as_json:
        show_each(schedule, answers, names, tags)


def _answer(
    schedule: Schedule, backend: Backend, name: str, job: Job | None, at: datetime | None, as_json: bool
) -> dict[str, object]:
    spell = partial(local_time, zone=job.timing.zone if job else schedule.timezone)
    instant = options.instant_of(at, schedule.timezone) if at else None
    [found] = Explainer(backend, schedule, spell).explain(name, job, [instant])
    sentences = [f"{name}{f', for {spell(found.slot)},' if found.slot else ''} {found.words}."]
    if found.cause and (root := found.cause[1]).slot:
        sentences.append(f"The first cause: {found.cause[0]}, for {spell(root.slot)}, {root.words}.")
    notes = list(_notes(schedule, backend, name, job, found))
    if not as_json:
        for line in sentences:
            say(line)
        for run in [*found.evidence, *(_without_old_waits(found.cause[1]) if found.cause else ())]:
            whose = "" if run.job == name else f"{run.job} on "
            say(f"  {whose}{run.server}, at {spell(run.started_at)}: {run.in_words()}")
            for line in output_lines(run):
                say(line)
        for note in notes:
            say(f"  {note}")
    facts = {"job": name, "slot": found.slot and iso(found.slot), "verdict": found.verdict}
    cause = found.cause and {
        "job": found.cause[0],
        "slot": iso(found.cause[1].slot or 0),
        "verdict": found.cause[1].verdict,
    }
    evidence = [run.public() for run in found.evidence]
    return {**facts, "explanation": " ".join(sentences), "evidence": evidence, "notes": notes, "cause": cause}


def _without_old_waits(cause: Explanation) -> list[Run]:
    """A wait that has ended would point the reader further up the chain, where nothing is wrong."""
    return [run for run in cause.evidence if run.outcome != Outcome.WAITING or cause.verdict != "ran"]


def _notes(
    schedule: Schedule, backend: Backend, name: str, job: Job | None, found: Explanation
) -> Iterator[str]:
    if found.repair:
        yield f"to run {'that' if found.cause else 'this'} slot, and then what waits for it: {found.repair}"
    if found.claim:
        yield f"{found.claim.server} has the slot's claim"
    if all(run.outcome == Outcome.MISSED for run in found.evidence) and not found.claim:
        yield from _about_the_servers(schedule, backend, found)
    if pause := pause_of(read_pauses(backend), job or name):
        yield f"now: {pause.in_words()}"
    if not job and name in schedule.broken_names:
        yield "now: it has an error in this server's schedule, so it does not run here. See `cronlock check`"
    elif not job:
        yield "it is not in this server's schedule, so only the slots on record are known"


def _about_the_servers(schedule: Schedule, backend: Backend, found: Explanation) -> Iterator[str]:
    """What bears on a verdict that rests on this server's schedule and on there being no record."""
    servers, now = read_servers(backend), time.time()
    if found.verdict in ("not_taken", "missed"):
        if latest := max(servers, key=lambda server: server.seen_at, default=None):
            yield f"the last server to have a job due was {latest.name}, {relative(latest.seen_at, now)}"
        else:
            yield f"no server has been seen in {where(schedule, backend)}"
        yield "check that cron runs `cronlock run`, and that the servers reach the backend"
    others = [
        each.name for each in still_ticking(servers, now) if each.schedule not in (None, schedule.digest)
    ]
    if others and schedule.path:
        yield f"this goes by the schedule here; a different one was last used on {listed(others)}"
    if found.verdict in ("not_taken", "missed", "unknown") and not backend.store.shared:
        yield "this backend is local, so it knows nothing of other machines"
