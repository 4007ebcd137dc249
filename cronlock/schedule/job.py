"""A job and its keys. A new key is one line here."""

from typing import ClassVar

from cronlock.calendar.timing import Timing
from cronlock.schedule.destinations import EMAIL, OUTPUT, PING
from cronlock.schedule.keys import Section, key, required
from cronlock.schedule.kinds import (
    COMMAND,
    FLAG,
    NAME,
    NOTE,
    NUMBER,
    OVERLAP,
    PATH,
    TEXT,
    TEXTS,
    VARIABLES,
    WINDOW,
    ZONE,
    choice,
    duration,
)


class Job(Section):
    name = required(NAME, "It is the job's identity in locks, logs and history.")
    command = required(COMMAND, "Text goes to /bin/sh -c; a list is run as it is.")
    description = key(NOTE, "", "Shown by `list`.")
    enabled = key(FLAG, True, "With false, the job is never due.")

    cron = key(TEXT, None, "Five fields, or a nickname such as @daily.")
    every = key(TEXTS, None, "A period: minute, 5 minutes, hour, day, friday, week, month, quarter, year.")
    at = key(TEXTS, (), "Times of day (17:00, 5pm), or minutes past the hour (:15).")
    days = key(TEXTS, (), "Days of the week (mon), the month (15, last) or the year (june 1).")
    timezone = key(ZONE, None, "Overrides the file's time zone.")
    jitter = key(duration(0), 0, "A delay of up to this long, the same on every server.")
    catch_up = key(
        duration(60), 0, "Run the latest slot once if nobody took it and it is no older than this."
    )

    between = key(WINDOW, None, "Run only in this part of the day, both ends included.")
    unless_between = key(WINDOW, None, "Do not run in this part of the day.")
    when = key(COMMAND, None, "Run only if this command succeeds.")
    unless = key(COMMAND, None, "Do not run if this command succeeds.")
    hosts = key(TEXTS, (), "Run only on servers whose name matches one of these globs.")
    environments = key(TEXTS, (), "Run only where CRONLOCK_ENV is one of these.")
    even_when_paused = key(FLAG, False, "Run through a pause of the whole fleet.")

    on_one_server = key(FLAG, False, "One server takes each slot.")
    without_overlapping = key(OVERLAP, 0, "No second copy while one lives; a number caps that, in minutes.")
    overlap_scope = key(choice("fleet", "server"), "fleet", "One copy in the fleet, or one on each server.")
    on_lock_lost = key(choice("continue", "stop"), "continue", "What a copy does when it loses its lease.")

    run_in_background = key(FLAG, False, "`run` does not wait for the job.")
    cwd = key(PATH, None, "The working folder. The default is the schedule's.")
    env = key(VARIABLES, None, "Environment variables, added to those under `defaults`.")
    env_file = key(PATH, None, "A dotenv file for this job.")
    user = key(TEXT, None, "Run as this user. Needs root.")
    output = key(OUTPUT, None, "A file that stdout and stderr are appended to.")
    store_output = key(FLAG, True, "Keep the end of a failed run's output in the backend.")
    timeout = key(duration(0.1), None, "Send SIGTERM to all of the job's processes after this long.")
    kill_after = key(duration(0), 10.0, "How long after cronlock's own SIGTERM a SIGKILL follows.")
    retries = key(NUMBER, 0, "Further attempts after a failure, under the same locks.")
    retry_delay = key(duration(0), 0, "The wait before each further attempt.")

    before = key(COMMAND, None, "Runs first. If it fails, the job does not run.")
    after = key(COMMAND, None, "Runs last, whatever the outcome.")
    on_success = key(COMMAND, None, "Runs after a success.")
    on_failure = key(COMMAND, None, "Runs after a failure or a timeout.")
    hook_timeout = key(duration(0.1), 30.0, "The time limit for each hook, `when`, `unless`, ping and mail.")
    ping = key(PING, None, "A Healthchecks URL, or a URL for each of before, after, on_success, on_failure.")
    email = key(EMAIL, None, "Mail the end of the output: {to: [...], on: failure}.")

    line: int
    timing: Timing

    @property
    def needs_backend(self) -> bool:
        return bool(self.on_one_server or self.without_overlapping or self.catch_up)

    @property
    def is_timed(self) -> bool:
        """Whether its scheduled slots wait for their own moment, not for their turn."""
        return self.jitter > 0 or self.timing.under_a_minute

    @property
    def has_later_hooks(self) -> bool:
        return bool(self.on_success or self.on_failure or self.after)

    known_elsewhere_as: ClassVar = {
        "schedule": "cron",
        "run": "command",
        "exec": "command",
        "cmd": "command",
        "interval": "every",
        "time": "at",
        "tz": "timezone",
        "skip": "unless",
        "then": "after",
        "environment": "env",
        "workingdir": "cwd",
        "workingdirectory": "cwd",
        "mailto": "email",
        "appendoutputto": "output",
        "sendoutputto": "output",
        "eveninmaintenancemode": "even_when_paused",
    }
