"""The keys that make a job behave as its event did."""

import os
import shlex
from collections.abc import Callable
from pathlib import PurePath

from cronlock.crontab.jobs import Keys
from cronlock.laravel import artisan
from cronlock.laravel.application import Application, Event
from cronlock.laravel.closures import Filters, pings_of
from cronlock.laravel.timing import timing_differences, timing_keys
from cronlock.text import listed

_DEFAULT_LOCK_MINUTES = 1440
_CACHES_OF_ONE_SERVER = ("file", "apc")

Remark = Callable[[str], None]


def job_keys(application: Application, event: Event, filters: Filters, php: str, remark: Remark) -> Keys:
    """All the job's keys but its name. Raises `Invalid` for an event that cannot become a job."""
    keys: Keys = {}
    if description := application.description(event):
        keys["description"] = " ".join(description.split())
    if reason := _why_laravel_must_run(application, event):
        keys["command"] = artisan.run_event(php, application, event)
        remark(f"run through {artisan.COMMAND}, {reason}. Keep the event in Laravel's schedule")
    else:
        keys |= _own_command(application, event, php, remark)
    keys |= timing_keys(event)
    if event.zone != application.zone:
        keys["timezone"] = event.zone
    keys |= {key: str(window) for key, window in filters.windows.items()}
    if filters.needs_php:
        keys["when"] = artisan.ask_filters(php, application, event)
        remark(f"its filters are asked through {artisan.COMMAND}. Keep the event in Laravel's schedule")
    for difference in timing_differences(event, filters.windows.values(), application.zone):
        remark(difference)
    return keys | _options(event, remark) | _locks(application, event, remark)


def _why_laravel_must_run(application: Application, event: Event) -> str | None:
    """None if the schedule can say all that the event does."""
    if not event.command:
        return "as PHP code, together with any pings and callbacks"
    if event.has_date:
        return "which works out the date in its command, output or ping"
    pings = pings_of(event)
    if pings is None:
        return "for its mail or its callbacks"
    # An Artisan command's name is part of the code, whatever .env has.
    line = application.command_line(event)
    texts = [line.partition(" ")[2] if application.is_artisan(event) else line]
    texts += [event.user, _in_application(application, event.output)]
    texts += [url for url in pings.values() if not application.env.can_fill_in(url)]
    if variables := application.env.found_in("\n".join(texts)):
        return f"so that the value of {listed(variables)} stays in .env"
    if any("${" in text for text in [event.output, *pings.values()]):
        return "for the ${ in its path or URL"
    return None


def _own_command(application: Application, event: Event, php: str, remark: Remark) -> Keys:
    keys: Keys = {"command": event.command}
    if application.is_artisan(event):
        keys["command"] = f"{shlex.quote(php)} artisan {application.command_line(event)}"
    elif os.path.isfile(env_file(application)) and not application.config_is_cached:
        # Laravel hands these variables to the programs that it starts.
        keys["env_file"] = env_file(application)
    if application.base_path in keys["command"]:
        remark("its command has the application's full path on this machine. Make sure that it lasts")
    if event.user:
        keys["user"] = event.user
        remark("`user` needs cronlock to run as root. It does not use sudo")
    if event.output != os.devnull:
        path = _from_schedule(application, _in_application(application, event.output))
        keys["output"] = path if event.appends else {"path": path, "append": False}
    if pings := pings_of(event):
        keys["ping"] = {key: application.env.as_variables(url) for key, url in pings.items()}
    return keys


def env_file(application: Application) -> str:
    return _from_schedule(application, ".env")


def _in_application(application: Application, path: str) -> str:
    """Relative to the application if it lies inside, because each release may have another folder."""
    if path == os.devnull:
        return ""
    if PurePath(path).is_relative_to(application.base_path):
        return os.path.relpath(path, application.base_path)
    return path


def _from_schedule(application: Application, path: str) -> str:
    return os.path.normpath(os.path.join(application.folder, path))


def _options(event: Event, remark: Remark) -> Keys:
    keys: Keys = {}
    if event.environments:
        keys["environments"] = event.environments
        remark(
            "`environments` goes by CRONLOCK_ENV. Add the line CRONLOCK_ENV=${APP_ENV} to each server's .env"
        )
    if event.even_in_maintenance:
        keys["even_when_paused"] = True
    if event.in_background:
        keys["run_in_background"] = True
    return keys


def _locks(application: Application, event: Event, remark: Remark) -> Keys:
    keys: Keys = {}
    if event.on_one_server:
        keys["on_one_server"] = True
    if not event.without_overlapping:
        return keys
    has_own_limit = 0 < event.lock_minutes != _DEFAULT_LOCK_MINUTES
    keys["without_overlapping"] = f"{event.lock_minutes}m" if has_own_limit else True
    if event.lock_driver in _CACHES_OF_ONE_SERVER and not event.on_one_server:
        keys["overlap_scope"] = "server"
    if [other.lock_name for other in application.events].count(event.lock_name) > 1:
        remark(
            "in Laravel they share a lock, and here each has its own. To keep them apart, use a `pool` of 1"
        )
    return keys
