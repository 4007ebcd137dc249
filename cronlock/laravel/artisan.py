"""Commands that have the application run one of its events, with the Artisan command from the manual."""

import shlex

from cronlock.errors import Invalid
from cronlock.laravel.application import Application, Event

COMMAND = "cronlock:event"
# Artisan ends with 1 after any error, and to `when` that means "skip". So a refusal has a status of its own,
# and an error gets one that makes the job fail.
_AS_A_FILTER = "--filters; case $? in 0) ;; 75) exit 1;; *) exit 127;; esac"


def run_event(php: str, application: Application, event: Event) -> str:
    return shlex.join([php, "artisan", COMMAND, *_arguments_that_find(application, event)])


def ask_filters(php: str, application: Application, event: Event) -> str:
    return f"{run_event(php, application, event)} {_AS_A_FILTER}"


def _arguments_that_find(application: Application, event: Event) -> list[str]:
    """Never the event's place in the list: after an edit, that would find another event."""
    namesakes = {
        name: [other for other in application.events if name in _names(application, other)]
        for name in _names(application, event)
        if _may_be_written(application, event, name)
    }
    for name, events in namesakes.items():
        if len(events) == 1:
            return [name]
    # In Laravel, the expression of `lastDayOfMonth()` is another each month.
    keeps_expression = "L" not in event.expression.split()
    for name, events in namesakes.items():
        if keeps_expression and [other.expression for other in events].count(event.expression) == 1:
            return [name, f"--cron={event.expression}"]
    raise Invalid(
        f"it needs {COMMAND}, which could not tell it from the other events. "
        "Give it a ->name() of its own, with no value of .env in it, and import again"
    )


def _may_be_written(application: Application, event: Event, name: str) -> bool:
    if name.startswith("-"):  # Artisan would take it for an option.
        return False
    if name == event.description:
        return bool(application.description(event))
    if name == application.program(event) and application.is_artisan(event):
        return True
    if name == application.command_line(event) and event.has_date:
        return False
    return not application.env.found_in(name)


def _names(application: Application, event: Event) -> list[str]:
    """The names by which the Artisan command knows an event."""
    names = [event.description, application.program(event), application.command_line(event)]
    return [name for name in names if name] or ["Closure"]
