from datetime import datetime

import click

from cronlock.cli import options
from cronlock.cli.fleet import connect, find_jobs, output_lines
from cronlock.cli.terminal import local_time, say, show_json
from cronlock.fleet.explain import explain
from cronlock.fleet.pauses import pause_of, read_pauses
from cronlock.schedule.settings import Schedule
from cronlock.text import iso


@click.command("why")
@options.name_argument
@click.option("--at", type=options.MOMENT, help="Explain the slot of this minute: ISO 8601.")
@options.json_option
@options.with_schedule(required=False)
def command(schedule: Schedule, name: str, at: datetime | None, as_json: bool) -> None:
    """Say what became of a job's last slot: who ran it, or what held it back.

    \b
    Examples:
      cronlock why backup
      cronlock why backup --at 2026-03-27T03:00
    """
    backend = connect(schedule)
    job = find_jobs(schedule, backend, name)[name]
    found = explain(backend, name, job, options.instant_of(at, schedule.timezone) if at else None)
    zone = job.timing.zone if job else schedule.timezone
    sentence = f"{name}{f', for {local_time(found.slot, zone)},' if found.slot else ''} {found.words}."
    notes = [f"{found.claim.server} has the slot's claim"] if found.claim else []
    if pause := pause_of(read_pauses(backend), name, bool(job and job.even_when_paused)):
        notes.append(f"now: {pause.in_words()}")
    if name in schedule.broken_names and not job:
        notes.append(
            "now: it has an error in this server's schedule, so it does not run here. See `cronlock check`"
        )
    if as_json:
        facts = {"job": name, "slot": found.slot and iso(found.slot), "verdict": found.verdict}
        evidence = [run.public() for run in found.evidence]
        show_json(facts | {"explanation": sentence, "evidence": evidence, "notes": notes})
        return
    say(sentence)
    for run in found.evidence:
        say(f"  {run.server}, at {local_time(int(run.started_at), zone)}: {run.in_words()}")
        for line in output_lines(run):
            say(line)
    for note in notes:
        say(f"  {note}")
