"""What a Laravel application says about its schedule. `events.php` asks it."""

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections import Counter
from contextlib import suppress
from typing import Any, NamedTuple

from cronlock.errors import Invalid
from cronlock.laravel.env_values import EnvValues
from cronlock.text import duration, printable

BOOT_SECONDS = 60
_SCRIPT = os.path.join(os.path.dirname(__file__), "events.php")
_CLASS_NAME = re.compile(r"\w+(\\\w+)+")
_TO_SEE_WHY = "To see why, run `php artisan schedule:list` there"

# A filter or callback that Laravel made: its `method`, and the values that it holds.
# It is None if the application wrote it.
Closure = dict[str, Any] | None


class Event(NamedTuple):
    # Empty for a closure or a queued job.
    command: str
    description: str
    # A closure's file and line.
    source: str
    expression: str
    repeat_seconds: int | None
    zone: str
    user: str
    environments: list[str]
    even_in_maintenance: bool
    on_one_server: bool
    without_overlapping: bool
    lock_minutes: int
    lock_name: str
    lock_driver: str | None
    in_background: bool
    output: str
    appends: bool
    filters: list[Closure]
    rejects: list[Closure]
    before: list[Closure]
    after: list[Closure]
    # The minutes at which it is due, if a range was asked for.
    due: list[int]
    # Whether its command, output or pings will be others on another day. It takes two boots to tell.
    has_date: bool = False


class Application(NamedTuple):
    # As the user wrote it, and as PHP sees it.
    folder: str
    base_path: str
    zone: str
    days_in_month: int
    # How the command of every `command()` event begins.
    artisan: str
    commands: list[str]
    config_is_cached: bool
    has_listeners: bool
    events: list[Event]
    env: EnvValues

    def command_line(self, event: Event) -> str:
        """The event's command, without the `php artisan` in front."""
        return event.command.removeprefix(self.artisan)

    def program(self, event: Event) -> str:
        """The first word of that line."""
        return self.command_line(event).partition(" ")[0]

    def description(self, event: Event) -> str:
        """Empty if it has a value of .env. A class's name is part of the code, whatever .env has."""
        if self.env.found_in(event.description) and not _CLASS_NAME.fullmatch(event.description):
            return ""
        return event.description

    def is_artisan(self, event: Event) -> bool:
        return event.command.startswith(self.artisan)

    def counterparts(self, other: "Application") -> list[Event | None]:
        """Each event, as another boot defined it. None if that had no such event."""
        theirs = dict(zip(_identities(other), other.events, strict=True))
        return [theirs.get(identity) for identity in _identities(self)]


def _identities(application: Application) -> list[tuple[str, str, str, int]]:
    seen: Counter[tuple[str, str, str]] = Counter()
    identities = []
    for event in application.events:
        what = (application.program(event), event.description, event.source)
        seen[what] += 1
        identities.append((*what, seen[what]))
    return identities


def find_php() -> str:
    php = shutil.which("php")
    if php is None:
        raise Invalid("there is no `php` on the PATH. Import where `php artisan` works")
    return os.path.abspath(php)


def boot(
    folder: str, at: int | None = None, due_until: int | None = None, seconds: float = BOOT_SECONDS
) -> Application:
    """The application, with its clock set to `at`. With `due_until`, its events say when they are due."""
    _refuse_other_folders(folder)
    times = [str(time) for time in (at, due_until) if time is not None]
    facts = _run_script(folder, times, seconds)
    env = EnvValues([fact["env"] for fact in facts if "env" in fact])
    last = facts[-1] if facts else {}
    if "error" in last:
        raise Invalid(f"the application in {folder} does not boot: {_cause(last['error'], env)}")
    if "application" not in last:
        raise Invalid(f"the application in {folder} does not boot: PHP ended early. {_TO_SEE_WHY}")
    found = last["application"]
    events = [Event(**event) for event in found.pop("events")]
    return Application(folder=folder, events=events, env=env, **found)


def _refuse_other_folders(folder: str) -> None:
    if not os.path.isfile(os.path.join(folder, "bootstrap/app.php")):
        raise Invalid(f"{folder} has no bootstrap/app.php. Give --laravel the folder in which `artisan` is")
    if not os.path.isfile(os.path.join(folder, "vendor/autoload.php")):
        raise Invalid(f"{folder} has no vendor/autoload.php. Run `composer install` there first")


def _run_script(folder: str, times: list[str], seconds: float) -> list[dict[str, Any]]:
    # A file without a name, because it gets the values of .env. What PHP prints may have them too.
    with tempfile.TemporaryFile() as facts:
        php = subprocess.Popen(
            [find_php(), _SCRIPT, str(facts.fileno()), *times],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[facts.fileno()],
            start_new_session=True,
        )
        try:
            php.wait(seconds)
        except subprocess.TimeoutExpired:
            raise Invalid(
                f"the application in {folder} gave no answer in {duration(seconds)}, and was stopped. "
                f"It may be waiting for a database or a cache. {_TO_SEE_WHY}"
            ) from None
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(php.pid, signal.SIGKILL)
            php.wait()
        facts.seek(0)
        return [json.loads(line) for line in facts if line.endswith(b"}\n")]


def _cause(error: dict[str, str], env: EnvValues) -> str:
    if error["kind"].startswith("Dotenv\\"):  # Its message quotes the line.
        return f"its .env cannot be read. {_TO_SEE_WHY}"
    return printable(f"{error['kind']} at {error['place']}: {env.as_variables(error['message'])}")
