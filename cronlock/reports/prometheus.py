"""The jobs' health in Prometheus' text format."""

import re
from collections import Counter
from collections.abc import Sequence

from cronlock.reports.health import Health
from cronlock.schedule.alerts import EVENTS
from cronlock.schedule.settings import Schedule
from cronlock.text import printable
from cronlock.troubles.listed import ListedTrouble

# Without the backend there are no metrics at all.
_NEVER_LISTED = ("backend_error", "recovered")
_HELP = {
    "last_success_timestamp_seconds": "When the last successful run ended. 0 if none is on record.",
    "success_due_timestamp_seconds": "The first slot after the last success that was not skipped on purpose.",
    "last_duration_seconds": "How long the last run took.",
    "last_run_failed": "1 while the job is failing, after a run that failed, timed out or died.",
    "successes_total": "Runs that succeeded.",
    "failures_total": "Runs that failed, timed out or died.",
    "overlap_skips_total": "Slots skipped because an earlier copy was running.",
    "missed_slots": "Of the last 100 slots, those not run, not owed, and not held back on purpose.",
    "waiting_slots": "Slots that are still owed.",
    "running": "Copies that are running.",
    "paused": "1 if a pause holds the job back.",
}


def prometheus_text(schedule: Schedule, troubles: Sequence[ListedTrouble], jobs: Sequence[Health]) -> str:
    namespace = _label("cronlock_namespace", schedule.namespace)
    errors = "cronlock_schedule_errors"
    lines = _troubles(troubles, namespace)
    lines += _header(errors, "Jobs that do not run because of an error in the schedule.")
    lines.append(f"{errors}{{{namespace}}} {len(schedule.problems)}")
    for field, meaning in _HELP.items():
        metric = f"cronlock_job_{field}"
        lines += _header(metric, meaning)
        for health in jobs:
            value = getattr(health, field)
            if value is not None:
                job_name = _label("job_name", health.job)  # Prometheus gives the label `job` its own value.
                lines.append(f"{metric}{{{namespace},{job_name}}} {value}")
    return "\n".join(lines)


def _troubles(troubles: Sequence[ListedTrouble], namespace: str) -> list[str]:
    """Each event has a series, also at 0, so that a rule can tell none from no metrics."""
    metric = "cronlock_troubles"
    counts = Counter(trouble.event for trouble in troubles)
    lines = _header(metric, "How many things need attention, by `event`, as `status` lists them.")
    for event in EVENTS:
        if event not in _NEVER_LISTED:
            lines.append(f"{metric}{{{namespace},{_label('event', event)}}} {counts[event]}")
    return lines


def _header(metric: str, meaning: str) -> list[str]:
    kind = "counter" if metric.endswith("_total") else "gauge"
    return [f"# HELP {metric} {meaning}", f"# TYPE {metric} {kind}"]


def _label(name: str, text: str) -> str:
    # Only a rejected name holds control characters. A valid one must stay as it is, to keep its series.
    shown = re.sub("[\\0-\\x1f\\x7f-\\x9f]", lambda control: printable(control[0]), text)
    escaped = shown.replace("\\", "\\\\").replace('"', '\\"')
    return f'{name}="{escaped}"'
