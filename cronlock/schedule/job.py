"""A job and its keys. A new key is one line here."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from types import MappingProxyType
from typing import Any, ClassVar

from cronlock.calendar.dates import Dates
from cronlock.calendar.timing import Timing
from cronlock.schedule.catch_up import CATCH_UP
from cronlock.schedule.destinations import EMAIL, OUTPUT, PING
from cronlock.schedule.document import Node
from cronlock.schedule.for_each import FOR_EACH
from cronlock.schedule.keys import Context, Key, Section, key, required
from cronlock.schedule.kinds import (
    COMMAND,
    DATE_AND_TIME,
    DATE_RANGE,
    DELAYS,
    EXPRESSIONS,
    FLAG,
    NAME,
    NOTE,
    NUMBER,
    OVERLAP,
    PATH,
    RERUNS,
    SHELL_WORDS,
    STORED_OUTPUT,
    TAGS,
    TEXT,
    TEXTS,
    VARIABLES,
    WINDOW,
    ZONE,
    Command,
    Script,
    choice,
    duration,
    whole_number,
)
from cronlock.schedule.needs_key import NEEDS, Need
from cronlock.schedule.params_key import PARAMS, Param
from cronlock.schedule.skip_dates import SKIP_DATES

_NOTHING: Mapping[str, Any] = MappingProxyType({})


def matches_host(server: str, globs: Sequence[str]) -> bool:
    """Whether the server's name matches one of the globs. Without any globs, every server does."""
    return not globs or any(fnmatchcase(server.lower(), glob.lower()) for glob in globs)


class Job(Section):
    """One job: first the keys that a schedule can give, and then what loading works out from them."""

    name = required(NAME, "It identifies the job in commands, messages and `needs`, in up to 200 characters.")
    id = key(
        NAME, "", "The name of its locks and history, if not `name`. To rename a job, give its old name."
    )
    command = required(COMMAND, "Text goes to `shell`; a list is run as it is.")
    description = key(NOTE, "", "A few words or a runbook's link, shown by `list`, `why` and alerts.")
    tags = key(TAGS, (), "Words by which commands (--tag) and alerts pick the job.")
    enabled = key(FLAG, True, "With false, the job is never due.")
    for_each = key(
        FOR_EACH,
        None,
        "One job NAME/ITEM for each item: [acme, globex] or {file: tenants.txt}. The items share all "
        "other keys. A file that is missing or has no line at all is an error of the job.",
    )
    on_request = key(FLAG, False, "Let `retry` and `start` ask the fleet to run it. It then needs no timing.")
    params: Key[Mapping[str, Param]] = key(
        PARAMS,
        _NOTHING,
        "The variables that `-p` may set. It implies `on_request`. Put them in double quotes in a "
        "command. Names that steer the shell, such as PATH, are refused.",
    )

    cron = key(EXPRESSIONS, None, "A cron expression of five fields, a nickname like @daily, or a list.")
    every = key(TEXTS, None, "A period: minute, 5 minutes, hour, day, friday, week, month, quarter, year.")
    at = key(TEXTS, (), "Times of day (17:00, 5pm), or minutes past the hour (:15).")
    days = key(
        TEXTS,
        (),
        "Days of the week (mon), the month (15, first sunday, last business day) or the year (june 1).",
    )
    once = key(
        DATE_AND_TIME,
        None,
        "Run a single time, such as 2027-01-15 03:00. If it is deployed after that time, it never runs.",
    )
    dates = key(
        DATE_RANGE,
        None,
        "It has slots only on these days, such as 2027-01-01..2027-06-30. Both ends are included, and "
        "either may be left out.",
    )
    skip_dates: Key[Dates | None] = key(
        SKIP_DATES,
        None,
        "Days on which it has no slot, and which are no business days: 2026-12-24, december 25, "
        "last monday of may, 2026-12-24..2027-01-02, {file: closed.txt} or {holidays: DE-BY}.",
    )
    timezone = key(ZONE, None, "The time zone for this job, instead of the file's.")
    jitter = key(duration(0), 0, "Start up to this much later, so that jobs do not all start at once.")

    catch_up: Key[float] = key(
        CATCH_UP,
        0,
        "Run the job late, by up to this long, if its time was missed. Late runs happen on one server, "
        "without jitter.",
    )
    rerun_if_died = key(
        RERUNS,
        0,
        "Start it again if its server dies or is shut down, so the command may begin twice for one slot. "
        "True allows three reruns; or give a number.",
    )
    needs: Key[tuple[str, ...]] = key(
        NEEDS,
        (),
        "Start only when these jobs have succeeded, each for its latest slot at or before this one. They "
        "must have `on_one_server`. Without a timing, the job has the slots of the first, but not its "
        "`catch_up`. If both have `for_each`, an item needs only its namesake.",
    )
    pool = key(
        NAME,
        None,
        "Wait for a free place in this pool, one of the top-level `pools`. The longest wait goes first.",
    )

    between = key(WINDOW, None, "Run only in this part of the day, such as 22:00-06:00, both ends included.")
    unless_between = key(WINDOW, None, "Do not run in this part of the day.")
    when = key(
        COMMAND,
        None,
        "Run only if this command succeeds. If it hangs, the job does not run here. If it crashes or is "
        "not found, the job has failed.",
    )
    unless = key(COMMAND, None, "Do not run if this command succeeds.")
    hosts = key(TEXTS, (), "Run only on servers whose name matches one of these globs.")
    environments = key(TEXTS, (), "Run only where CRONLOCK_ENV is one of these. It must be set.")
    even_when_paused = key(FLAG, False, "Keep running while the whole fleet is paused.")

    on_one_server = key(
        FLAG, False, "Each time the job is due, only one server runs it. A `backend` must be named."
    )
    spread = key(
        FLAG,
        False,
        "Share the job's runs evenly among the servers. Each slot gets a favourite, and the others wait "
        "for `head_start`, so a server that is down costs no run.",
    )
    prefer_hosts = key(TEXTS, (), "Give `head_start` to servers whose name matches one of these globs.")
    without_overlapping = key(
        OVERLAP,
        0,
        "Start no second copy while one runs. With a duration or a number of minutes, a copy blocks the "
        "next only for that long.",
    )
    overlap_scope = key(
        choice("fleet", "server"), "fleet", "Allow one copy in the `fleet`, or one on each `server`."
    )
    on_overlap = key(
        choice("skip", "wait", "replace"),
        "skip",
        "If the last copy still runs: `skip` this slot, `wait`, or `replace` the copy, which fails.",
    )
    on_lock_lost = key(
        choice("stop_if_needed", "stop", "continue"),
        "stop_if_needed",
        "When a copy cannot renew its lease: `stop_if_needed` ends it just before another copy could start, "
        "and `stop` before the lease runs out. With `continue`, another copy may run beside it.",
    )

    run_in_background = key(FLAG, False, "With true, `run` does not wait for the job.")
    shell = key(
        SHELL_WORDS,
        None,
        "The program and arguments in front of the text of `command`, the hooks, `when` and `unless`, such "
        "as [bash, -euo, pipefail, -c]. The default is [/bin/sh, -c].",
    )
    cwd = key(PATH, None, "The working folder. The default is the folder of the job's file.")
    env = key(VARIABLES, None, "Variables, added to those under `defaults`. A $ in them stays as it is.")
    env_file = key(PATH, None, "A dotenv file with variables for this job.")
    user = key(TEXT, None, "Run as this user, in a clean environment. cronlock itself must run as root.")
    output = key(
        OUTPUT,
        None,
        "A file that stdout and stderr are appended to, in place of the run's log. Without it, or if it "
        "cannot be opened, they go to that log and to cronlock's own streams. A background job has "
        "logs/NAME.log in the state folder in place of those streams, which is rotated at 5 MiB.",
    )
    store_output = key(
        STORED_OUTPUT,
        True,
        "Keep each run's log, and the end of a failed run's output in the backend. `always` also keeps the "
        "last 16 KiB of the latest ten runs there, so that `logs --follow` works from any machine.",
    )
    timeout = key(
        duration(0.1),
        None,
        "Send SIGTERM to all of the job's processes when an attempt has lasted this long.",
    )
    kill_after = key(duration(0), 10.0, "How long after cronlock's own SIGTERM a SIGKILL follows.")
    warn_after = key(duration(0.1), None, "Send the alert `slow` when a run has lasted this long.")
    on_shutdown = key(
        choice("stop", "finish"),
        "stop",
        "On SIGTERM: `stop` the job too, or let it `finish`, unless a second one comes.",
    )
    retries = key(NUMBER, 0, "How many more times to try after a failure. It keeps its locks meanwhile.")
    retry_delay = key(DELAYS, (), "How long to wait before each retry. In a list, the last delay repeats.")
    succeed_within = key(
        duration(1),
        None,
        "Send the alert `late` if a slot has not succeeded this long after it was due, even if a pause or "
        "`when` held it back.",
    )
    alert_after = key(
        whole_number(1, 9999), 1, "Send `failed` only when this many runs in a row have failed."
    )

    before = key(COMMAND, None, "A command that runs first. If it fails, the job does not run.")
    after = key(COMMAND, None, "A command that runs last, whatever the outcome. See also `needs`.")
    on_success = key(COMMAND, None, "A command that runs after a success.")
    on_failure = key(COMMAND, None, "A command that runs after a failure or a timeout.")
    hook_timeout = key(
        duration(0.1),
        30.0,
        "The time limit for each hook, `when` and `unless`. A ping or a mail gets 10 seconds at most.",
    )
    ping = key(
        PING,
        None,
        "A Healthchecks URL, which gets /start and then the exit status, with the run's id and the end of a "
        "failure's output. Or a URL for each of before, after, on_success and on_failure. Each gets three "
        "tries.",
    )
    email = key(EMAIL, None, "The addresses that get the end of a failed run's output.")

    timing: Timing
    # False if it runs only on request. Its timing then has no slots.
    has_timing: bool = True
    # False if it took its timing from the first job that it needs.
    has_own_timing: bool = True
    # Whether `catch_up` has `slots: all`.
    catch_up_all: bool = False
    # The files that `skip_dates` names. Loading adds their dates to that attribute.
    date_files: tuple[str, ...] = ()
    # The key `needs` as it is written. The attribute `needs` names the very jobs, with each item by itself.
    written_needs: tuple[Need, ...] = ()
    # What it needs of each of those jobs.
    need_by_name: Mapping[str, Need] = _NOTHING
    # The jobs with `for_each` that it needs, and that have no item.
    empty_needs: tuple[str, ...] = ()
    # For one item of a job with `for_each`: the item, and that job's name and id.
    item: str | None = None
    group: str | None = None
    group_id: str | None = None
    # For that job itself, which never runs: the job of each item.
    items: Mapping[str, "Job"] = _NOTHING
    # The enabled jobs that need this one.
    needed_by: tuple[str, ...] = ()
    # For a job with `environments`: this server's. It is None with `--file-only`.
    environment_here: str | None = None
    # The keys that it gives itself, as opposed to those that it inherits.
    own_keys: tuple[str, ...] = ()
    # Where it is written. A job of `exec` has no file.
    path: str = ""
    folder: str | None = None
    line: int = 0
    # Its number in the order of all files. The items of one job lie between its number and the next.
    position: float = 0

    def __init__(self, values: Mapping[str, object]) -> None:
        super().__init__(values)
        self.id = self.id or self.name

    @classmethod
    def parse_values(cls, node: Node, context: Context, skip: tuple[str, ...] = ()) -> dict[str, Any]:
        values = super().parse_values(node, context, skip)
        # Each of these keys gives two attributes. `null` must reset both, or a default would show.
        if "catch_up" in values:
            catch_up = values["catch_up"]
            values["catch_up"] = catch_up.within if catch_up else None
            values["catch_up_all"] = catch_up.slots == "all" if catch_up else None
        if "skip_dates" in values:
            written = values["skip_dates"]
            values["skip_dates"] = written.dates if written else None
            values["date_files"] = written.files if written else None
        if "needs" in values:
            needs = values["needs"]
            values["written_needs"] = needs
            values["needs"] = None if needs is None else tuple(need.job for need in needs)
        return values

    def need_of(self, name: str) -> Need:
        """What it needs of one of the jobs in `needs`."""
        return self.need_by_name[name]

    @property
    def is_group(self) -> bool:
        """Whether it is a job with `for_each` as it is written, and not one of its items."""
        return self.for_each is not None and self.item is None

    @property
    def runs_as(self) -> Collection["Job"]:
        """The jobs that run for it: its items, or else itself."""
        return self.items.values() if self.is_group else (self,)

    @property
    def can_be_owed(self) -> bool:
        """Whether a slot can stay owed, or another job waits for it.

        Its slot record then says who runs it.
        """
        return bool(self.catch_up) or self._is_owed_beyond_plain_catch_up

    @property
    def has_only_plain_catch_up(self) -> bool:
        """Whether `catch_up` of the latest slot is the only reason why it `can_be_owed`."""
        return bool(self.catch_up) and not self._is_owed_beyond_plain_catch_up

    @property
    def _is_owed_beyond_plain_catch_up(self) -> bool:
        may_wait = self.on_overlap != "skip" or self.needs or self.empty_needs or self.pool
        return bool(may_wait or self.catch_up_all or self.rerun_if_died or self.needed_by)

    @property
    def needs_backend(self) -> bool:
        return bool(self.on_one_server or self.without_overlapping or self.can_be_owed)

    @property
    def has_hooks_or_notices(self) -> bool:
        """Whether something can go wrong around a run that does not fail the run."""
        return bool(self.has_later_hooks or self.ping or self.email)

    def in_shell(self, command: Sequence[str]) -> Command:
        """What is started for one of its commands."""
        if self.shell and isinstance(command, Script):
            return (*self.shell, command.text)
        return tuple(command)

    def is_for_host(self, server: str) -> bool:
        return matches_host(server, self.hosts)

    @property
    def is_timed(self) -> bool:
        """Whether its slots start at moments of their own, and not in order at the start of the minute."""
        return self.jitter > 0 or self.timing.under_a_minute

    @property
    def has_later_hooks(self) -> bool:
        """Whether it has a hook that runs after its command."""
        return bool(self.on_success or self.on_failure or self.after)

    done_otherwise: ClassVar = {
        **dict.fromkeys(["nice", "niceness", "priority"], "Write 'shell: [nice, -n, 10, sh, -c]'"),
        "ionice": "Write 'shell: [ionice, -c, 3, sh, -c]'",
    }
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
        **dict.fromkeys(["dependson", "depends", "dependencies", "requires", "require", "wants"], "needs"),
        **dict.fromkeys(["runafter", "waitfor", "upstream", "parent", "parentjob", "prerequisites"], "needs"),
        **dict.fromkeys(["holidays", "excludedates", "except"], "skip_dates"),
        **dict.fromkeys(["startdate", "enddate", "notbefore", "notafter", "until"], "dates"),
        **dict.fromkeys(["queue", "semaphore", "concurrency", "resourcegroup"], "pool"),
        **dict.fromkeys(["matrix", "withitems", "items", "loop"], "for_each"),
        **dict.fromkeys(["parameters", "inputs", "arguments"], "params"),
        **dict.fromkeys(["sla", "deadline"], "succeed_within"),
        "labels": "tags",
        "runat": "once",
        "concurrencypolicy": "on_overlap",
        "environment": "env",
        "workingdir": "cwd",
        "workingdirectory": "cwd",
        "mailto": "email",
        "appendoutputto": "output",
        "sendoutputto": "output",
        "eveninmaintenancemode": "even_when_paused",
    }


_COMMAND_KEYS = [name for name, declared in Job.keys().items() if declared.kind is COMMAND]


def commands_of(job: Job) -> Iterator[tuple[str, Command]]:
    """Each command that the job has, after its key."""
    for name in _COMMAND_KEYS:
        if command := getattr(job, name):
            yield name, command
