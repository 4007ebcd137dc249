from datetime import datetime

import click

from cronlock.cli import options
from cronlock.cli.fleet import connect, find_jobs, where
from cronlock.cli.terminal import complain, show_json
from cronlock.reports.health import read_health
from cronlock.schedule.settings import Schedule

_HELP = {
    "last_success_timestamp_seconds": "When the last successful run ended. 0 if none is on record.",
    "success_due_timestamp_seconds": "The first slot after the last success.",
    "last_duration_seconds": "How long the last run took.",
    "last_run_failed": "1 if the last run failed, timed out or died.",
    "successes_total": "Runs that succeeded.",
    "failures_total": "Runs that failed or timed out.",
    "overlap_skips_total": "Slots skipped because an earlier copy was running.",
    "missed_slots": "Of the last 100 slots, those that nobody ran or held back on purpose.",
    "running": "Copies that are running.",
    "paused": "1 if a pause holds the job back.",
}


@click.command("metrics")
@options.at_option
@options.json_option
@options.with_schedule(required=False)
def command(schedule: Schedule, at: datetime | None, as_json: bool) -> None:
    """Print each job's health in Prometheus' text format.

    \b
    Example, for node_exporter's textfile collector:
      cronlock metrics > cronlock.tmp && mv cronlock.tmp cronlock.prom
    """
    backend = connect(schedule)
    jobs = list(read_health(backend, find_jobs(schedule, backend), options.instant_of(at, schedule.timezone)))
    if not jobs:
        complain(f"warning: no job is known in {where(schedule, backend)}")
    if as_json:
        show_json([job._asdict() for job in jobs])
        return
    namespace = _label("cronlock_namespace", schedule.namespace)
    lines = _family("cronlock_schedule_errors", "Jobs that do not run because of an error in the schedule.")
    lines.append(f"cronlock_schedule_errors{{{namespace}}} {len(schedule.problems)}")
    for field, meaning in _HELP.items():
        lines += _family(metric := f"cronlock_job_{field}", meaning)
        for job in jobs:
            if (value := getattr(job, field)) is not None:
                # Not `job`: Prometheus gives that label its own value.
                lines.append(f"{metric}{{{namespace},{_label('job_name', job.job)}}} {value}")
    click.echo("\n".join(lines).encode(errors="replace"))


def _family(metric: str, meaning: str) -> list[str]:
    return [
        f"# HELP {metric} {meaning}",
        f"# TYPE {metric} {'counter' if metric.endswith('_total') else 'gauge'}",
    ]


def _label(name: str, text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'{name}="{escaped}"'
