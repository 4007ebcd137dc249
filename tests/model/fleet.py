"""Servers that tick through a calm start, a time of faults and a calm end, and all that really happens."""

import json
import math
import os
import re
import signal
from collections import defaultdict
from functools import partial
from typing import NamedTuple
from urllib.parse import unquote

import yaml

from cronlock.errors import BackendUnavailable
from cronlock.records.holder import Holder
from tests.model import programs
from tests.model.jobs import LEASE, MINUTE, NOON, clock, group_of, instant_of
from tests.model.simulation import SLACK, Event, Process, Simulation, Thread, Time, spend
from tests.model.store import Keys

KILLED = 137
# A runner has written down what it did within this many seconds, if nothing disturbs it.
MOMENT = 10
# `work` follows its file once that has stayed the same for some reads, and here each read oversleeps.
TIME_TO_RELOAD = 7 * SLACK
# The last renewal may be a quarter of a lease old when an absence begins, and the next takes a moment.
_SHORTEST_SILENCE = LEASE * 3 / 4 - 5
_REPEATS = ("rerun", "retry", "backfill")
_SIGNS_OF_A_BUG = ("cut short", "could not run it", "cannot check for alerts", "schedule.yaml:1: jobs")


class Disk(NamedTuple):
    """A server's name and its state folder. A new container has new ones."""

    name: str
    place: tuple
    keys: Keys


# The troubles of the fleet, and the words for their ends.
_ENDS = {"paused": "no longer paused", "server_gone": "is back, or", "schedule_error": "schedule is fine"}
_EVENTS_IN_WORDS = {
    "failed": "failed",
    "died": "died",
    "did not run": "missed",
    "is blocked": "blocked",
    "is stuck": "stuck",
    "had trouble with a hook": "hook_failed",
    "has recovered": "recovered",
    "was given up": "recovered",
    "is no longer in the schedule": "recovered",
}


class Server:
    """It runs `cron`, `work` or `claims only`."""

    def __init__(self, name, folder, kind="cron", is_container=False, clock_ahead=0):
        self.name, self.kind, self.is_container, self.clock_ahead = name, kind, is_container, clock_ahead
        self.down_until = self.cut_off_until = 0
        self.worker = None
        # Each version of the schedule, with the time from which it had it.
        self.files = []
        self._folder, self._disks = os.path.join(folder, name), []
        os.mkdir(self._folder)

    @property
    def file(self):
        return self.files[-1][1]

    def deploy(self, file, mistake=None):
        self.files.append((Time.monotonic(), file))
        with open(os.path.join(self._folder, "schedule.yaml"), "w") as stream:
            stream.write(f"{mistake}\n{yaml.safe_dump(json.loads(file.text()))}" if mistake else file.text())

    def disk(self):
        if self.is_container or not self._disks:
            name = f"{self.name}-{len(self._disks)}" if self.is_container else self.name
            variables = {"CRONLOCK_SERVER": name, "CRONLOCK_STATE_DIR": os.path.join(self._folder, name)}
            self._disks.append(Disk(name, (self._folder, variables), Keys()))
        return self._disks[-1]


class ServerProcess(Process):
    def __init__(self, server, number):
        self.server, self.disk, self.file = server, server.disk(), server.file
        super().__init__(self.disk.place, server.clock_ahead)
        self.name = f"{server.name}{number}"
        self.started_at, self.ended_at = Time.monotonic(), math.inf
        self.handlers, self.printed, self.status = {}, [], None
        self.has_crashed = False
        self.stopped_at = math.inf
        # The times at which the others had reason to take it for dead.
        self.absences = []
        # When a request to the store came to nothing, and for how long it had waited.
        self.failed_attempts = []
        self.was_cut_off = False

    def end(self):
        self.has_ended, self.ended_at = True, Time.monotonic()

    def stop(self):
        self.stopped_at = min(self.stopped_at, Time.monotonic())
        if handler := self.handlers.get(signal.SIGTERM):
            handler(signal.SIGTERM, None)
        else:
            self.crash()

    def crash(self):
        self.has_crashed = True
        self.absences.append((Time.monotonic(), math.inf))
        self.end()

    def was_absent(self, first, last):
        return any(since <= last and first <= until for since, until in self.absences)

    def was_disturbed(self, first, last):
        return self.was_absent(first, last) or self.stopped_at <= last

    def was_silent(self, first, last):
        """Whether it was absent then for so long that a heartbeat could end.

        faults.md: "A runner is cut off or frozen for a whole `lease`."
        """
        return any(
            until - since >= _SHORTEST_SILENCE and since <= last and first <= until
            for since, until in self._joined_absences()
        )

    def back_at(self, instant):
        """When the absence ended that covers that instant, or begins just after it."""
        ends = (until for since, until in self._joined_absences() if since <= instant + MOMENT)
        return max([instant, *ends])

    def _joined_absences(self):
        joined = []
        for since, until in sorted(self.absences):
            if joined and since <= joined[-1][1] + MOMENT:
                since, earlier_end = joined.pop()
                until = max(until, earlier_end)
            joined.append((since, until))
        return joined


class Tick(NamedTuple):
    minute: int
    at: float
    process: ServerProcess
    file: object

    @property
    def has_job_due(self):
        return any(job.has(self.minute) for job in self.file.jobs.values())


class Command:
    def __init__(self, job, slot, trigger, seconds, fails):
        self.job, self.slot, self.trigger = job, slot, trigger
        self.process = Simulation.current.process
        self.began_at = Time.monotonic()
        self.ends_at = self.began_at + seconds
        self.status = int(fails)
        self._killed = Event()

    @property
    def is_running(self):
        return Time.monotonic() < self.ends_at

    @property
    def has_succeeded(self):
        return not self.is_running and self.status == 0

    @property
    def may_seem_cut_short(self):
        """faults.md: "A job that fails just as its runner gets the signal counts as ended by it"."""
        was_unnoticed = self.process.was_absent(self.ends_at, self.ends_at)
        got_signal = was_unnoticed and self.process.stopped_at <= self.process.back_at(self.ends_at) + 1
        return self.status == KILLED or (self.status != 0 and got_signal)

    @property
    def was_out_of_touch(self):
        return self.process.was_absent(self.began_at - LEASE, self.ends_at + MOMENT)

    @property
    def may_have_seemed_dead(self):
        return self.process.was_silent(self.began_at - LEASE, self.ends_at + MOMENT)

    @property
    def result_may_be_gone(self):
        """Its runner was killed before it could deliver, or gave up and had no state folder that lasts.

        faults.md: "A runner is killed, or its server dies", and "A container that has gone has no next tick".
        """
        process = self.process
        back_at = process.back_at(self.ends_at)
        if process.has_crashed and process.ended_at <= back_at + MOMENT:
            return True
        if process.server.kind == "claims only":
            return self.was_out_of_touch  # It keeps no result for later.
        if not process.server.is_container or not self.was_out_of_touch:
            return False
        job = process.file.jobs.get(self.job)
        keeps_trying = not job or job.on_one_server or job.has_lease or process.file.can_be_owed(job)
        return back_at > self.ends_at + LEASE - MOMENT or not keeps_trying

    def wait(self):
        self._killed.wait(self.ends_at - Time.monotonic(), is_exact=True)
        return self.status

    def kill(self):
        if self.is_running:
            self.ends_at, self.status = Time.monotonic(), KILLED
            self._killed.set()


class Claim(NamedTuple):
    """A runner went for a slot."""

    process: ServerProcess
    at: float
    # Whether the runner got as far as to say that the slot had begun.
    is_lasting: bool = False

    @property
    def is_fresh(self):
        """Its runner has not yet had a moment in which to go on."""
        back_at = self.process.back_at(self.at)
        return Time.monotonic() < (self.at if back_at == math.inf else back_at) + MOMENT

    @property
    def was_disturbed(self):
        return self.process.was_disturbed(self.at - LEASE, self.at + MOMENT)

    @property
    def may_have_seemed_dead(self):
        """faults.md: "A container that has gone has no next tick", at which to give its claim back."""
        process = self.process
        keeps_nothing = process.server.is_container or process.server.kind == "claims only"
        has_gone = keeps_nothing and process.was_absent(process.ended_at, process.ended_at)
        return process.was_silent(self.at - LEASE, self.at + MOMENT) or (has_gone and self.was_disturbed)


class Pause(NamedTuple):
    job: str | None
    server: str | None
    since: float
    until: float


class Request(NamedTuple):
    # start or retry
    command: str
    job: str
    # No two starts have the same, and none has a slot of the schedule.
    slot: int
    typed_at: float
    within: float
    # The processes that asked for it, and that tried to withdraw it.
    senders: list
    withdrawals: list

    @property
    def id(self):
        """If it was acknowledged."""
        answers = (json.loads(each.printed[-1]) for each in self.senders if each.status == 0)
        return next((answer["id"] for answer in answers if answer), None)

    @property
    def withdrawn_at(self):
        return min((each.ended_at for each in self.withdrawals), default=math.inf)

    def may_be_missed(self, now):
        return max(self.slot, self.typed_at) + self.within < now


class Alert(NamedTuple):
    at: float
    receiver: str
    event: str
    job: str | None
    slot: int | None
    text: str
    sender: ServerProcess
    is_reply_lost: bool
    server: str | None
    # The whole names of the items that it is about. A message about many jobs names none.
    items: list[str]
    is_partial: bool
    not_sent_before: str

    def is_about(self, name):
        """Whether it may be about this job or item. The end of the whole incident is about all."""
        if self.items and (self.event != "recovered" or self.is_partial):
            return name in self.items
        return self.job in (name, group_of(name))

    @property
    def names_a_request(self):
        return bool(re.search(r"request [0-9a-f]+[,)]", self.text))

    def summed_up(self):
        """The alerts that it mentions after `Not sent before:`, as far as their few words tell."""
        for line in filter(None, self.not_sent_before.partition(". Next: ")[0].split("; ")):
            if words := next((each for each in _EVENTS_IN_WORDS if each in line), None):
                event, items = _EVENTS_IN_WORDS[words], line.partition(words)[0].replace(",", " ").split()
                slot, server = re.search(r"slot ([^,)]+)", line), re.search(r" on (\S+)", line)
                yield self._replace(
                    event=event,
                    slot=slot and instant_of(slot[1]),
                    text=line,
                    server=server and server[1],
                    items=[f"{self.job}/{item}" for item in items if item != "and"],
                    is_partial=event == "recovered",
                    not_sent_before="",
                )


class Fleet:
    current = None

    def __init__(self, scenario, seed, folder):
        Fleet.current, self.scenario, every = self, scenario, scenario.ticks_every
        self.first_tick = NOON - every
        self.simulation = Simulation(seed, self.first_tick - 2 * MINUTE)
        self.random = self.simulation.random
        self.trouble_begins = NOON - 1
        self.trouble_ends = NOON + scenario.troubled_ticks * every - 1
        self.calm_ends = self.trouble_ends + scenario.calm_ticks * every
        # Just before the next minute would begin.
        self.end = self.calm_ends + (scenario.lonely_ticks - 1) * every + MINUTE - 4
        self.faults = scenario.faults(self, seed)
        self.servers = [
            Server(name, folder, **how) for name, how in zip("abc", scenario.servers(self), strict=False)
        ]
        # The operator's machines. No fault strikes the laptop, and its requests take no time.
        self.laptop, self.desk = Server("laptop", folder), Server("desk", folder)
        self.skew = max(abs(server.clock_ahead) for server in self.servers)
        self.keys = Keys()
        self.processes, self.ticks, self.commands, self.alerts = [], [], [], []
        self.hooks, self.troubles = [], []
        # The alerts about the fleet's troubles, each after the event of its incident.
        self.fleet_alerts = []
        self.without_faults = [self.laptop]
        self.folder = folder
        self.pauses, self.requests, self.backfills, self.story = [], [], [], []
        # By job and slot.
        self.claims, self.refusals = defaultdict(list), defaultdict(list)
        # For each such time, that of the copy which the store went back to, or 0 if it forgot all.
        self.data_lost_at = {}
        self.markings = []
        # Each command and `when`, by the number of its session less one.
        self.sessions = []
        self._claimed = {}

    def prepare(self):
        file = self.scenario.file(self) if callable(self.scenario.file) else self.scenario.file
        self.tell(file.text())
        for server in [*self.servers, self.laptop, self.desk]:
            server.deploy(file)
        for server in self.servers:
            self.tell(f"{server.name}: {server.kind}, {server.is_container=}, {server.clock_ahead=}")
            last = self.end if server is self.servers[0] else self.calm_ends
            for minute in range(self.first_tick, last, self.scenario.ticks_every):
                self.soon_after(minute - server.clock_ahead, partial(self._tick, server, minute))
                if server.kind == "work":
                    before = self.random.choice([2, 30, 58])
                    self.soon_after(minute - server.clock_ahead - before, partial(self._keep_working, server))
        self.faults.prepare()
        for event in self.scenario.events:
            event(self)

    def soon_after(self, instant, action):
        self.simulation.at(instant + self.random.uniform(0.001, 0.03), action)

    def start(self, server, program, *arguments):
        def run():
            process.status = program(*arguments)
            process.end()

        self.processes.append(process := ServerProcess(server, len(self.processes)))
        Thread(run, process=process).start()
        return process

    def type(self, server, *words):
        process = self.start(server, programs.cronlock, *words)
        self.tell(f"$ cronlock {' '.join(words)}", process)
        return process

    def tell(self, what, process=None):
        self.story.append((self.simulation.now, process.name if process else "-", what))

    def told(self, *, with_writes=True):
        lines = (line for line in self.story if with_writes or isinstance(line[2], str))
        return [
            f"{clock(at)} {who}: {what if isinstance(what, str) else f'{what.key} = {what.new}'}"
            for at, who, what in lines
        ]

    def _tick(self, server, minute):
        now = self.simulation.now
        if server.kind == "work":
            process = server.worker if server.worker and not server.worker.has_ended else None
        elif now < server.down_until:
            process = None
        elif server.kind == "cron":
            process = self.start(server, programs.tick)
        else:
            process = self.start(server, programs.tick_with_claims_only, self)
        if process:
            self.ticks.append(Tick(minute, now, process, server.file))

    def _keep_working(self, server):
        if self.simulation.now >= server.down_until and (not server.worker or server.worker.has_ended):
            server.worker = self.type(server, "work")

    # What the stand-ins call.

    def begin(self, name, slot, trigger):
        job = self.job(name)
        seconds, fails = self.random.choice(job.seconds), self.random.random() < job.fails
        command = Command(name, slot, trigger, seconds, fails)
        self.tell(
            f"BEGINS {name} for {clock(slot)} ({trigger}), {seconds}s{', fails' * fails}", command.process
        )
        self.commands.append(command)
        return command

    def ask(self, name, slot):
        says_no = self.random.random() < 0.4
        when = Command(name, slot, "when", self.random.choice([0.01, 0.01, 3]), says_no)
        self.tell(f"`when` of {name} for {clock(slot)} says {'no' if says_no else 'yes'}", when.process)
        if says_no:
            self.refusals[name, slot].append(when)
        self.claims[name, slot].append(Claim(when.process, when.began_at))
        return when

    def hook(self, name, slot):
        fails = self.simulation.now < self.trouble_ends and self.random.random() < self.job(name).hook_fails
        hook = Command(name, slot, "hook", self.random.choice([0.01, 3]), fails)
        self.tell(f"the hook of {name} for {clock(slot)} {'fails' if fails else 'works'}", hook.process)
        self.hooks.append(hook)
        return hook

    def job(self, name):
        files = (file for server in self.servers for _, file in reversed(server.files))
        return next(file.jobs[name] for file in files if name in file.jobs)

    def receive(self, receiver, message):
        process, trouble = self.simulation.process, self.faults.trouble_of_receiver()
        self.tell(f"ALERT to {receiver}{f' ({trouble})' if trouble else ''}: {message['text']}", process)
        is_about_many = not message["job"] and message.get("jobs")
        items = [] if is_about_many else message.get("jobs", [])
        for job in () if trouble == "refused" else message["jobs"] if is_about_many else [message["job"]]:
            event, slot, now = message["event"], instant_of(message["slot"]), self.simulation.now
            text, _, earlier = message["text"].partition("Not sent before: ")
            server, is_partial = message["server"], "partial" in message
            alert = Alert(
                now,
                receiver,
                event,
                job,
                slot,
                text,
                process,
                bool(trouble),
                server,
                items,
                is_partial,
                earlier,
            )
            if about := next((each for each, end in _ENDS.items() if each == event or end in text), None):
                self.fleet_alerts.append((about, alert))
            else:
                self.alerts += [*alert.summed_up(), alert]
        spend(0.05)
        return trouble

    def step(self, keys, is_reply):
        """A request, or its reply, is on its way. Other threads and servers go on meanwhile."""
        process = self.simulation.process
        if process.server in self.without_faults:
            return
        self.faults.maybe_strike(process, keys, is_reply)
        is_frozen = process.frozen_until > self.simulation.now
        if not is_reply or is_frozen or self.random.random() < 0.3:
            spend(self.random.expovariate(200))
        if is_frozen and self.random.random() < 0.7:
            process.failed_attempts.append((self.simulation.now, 0))
            raise BackendUnavailable("the driver's timeout has passed during the freeze")
        if (now := self.simulation.now) < process.server.cut_off_until:
            process.absences.append((now, process.server.cut_off_until + MOMENT))
            process.was_cut_off = True
            process.failed_attempts.append((now, 2))
            spend(2)
            raise BackendUnavailable("cut off")

    def saw(self, write):
        process, (kind, *parts) = self.simulation.process, write.key.split(":")[3:]
        if (
            kind not in ("alive", "probe", "servers", "runs", "skips", "owed", "sent")
            and write.old != write.new
        ):
            self.tell(write, process)
        name = unquote(parts[0]) if parts else None
        if kind == "claim" and write.new:
            holder = Holder.decoded(write.new)
            self.claims[name, holder.slot].append(Claim(process, self.simulation.now, not holder.record))
            self._claimed[holder.run_id] = self.claims[name, holder.slot]
        if kind == "request" and '"running"' in (write.new or "") and process.server in self.servers:
            request = json.loads(write.new)
            if request["trigger"] == "start":
                self.claims[request["name"], request["at"]].append(Claim(process, self.simulation.now, True))
        if kind == "slots":
            self._saw_record(name, write, process)

    def _saw_record(self, name, write, process):
        # A rerun or a retry leaves the earlier claim in place, so the record is the first to hear of it.
        for run in json.loads(write.new)["details"].get("runs", []) if '"runs"' in write.new else ():
            run_id = run.get("run_id", "")
            is_new = run_id not in self._claimed and run_id not in (write.old or "")
            if is_new and run.get("runner") == process.name and run.get("trigger") in _REPEATS:
                self.claims[name, run["slot"]].append(Claim(process, self.simulation.now, True))
        for run_id in [each for each in self._claimed if each in write.new]:
            claims = self._claimed.pop(run_id)
            claims[:] = (
                each._replace(is_lasting=each.is_lasting or each.process is process) for each in claims
            )

    def hear(self, line):
        process = self.simulation.process
        process.printed.append(line)
        if process.server is not self.laptop:
            self.tell(line.strip(), process)

        def fail():
            raise AssertionError(f"no exception: {line}")

        if any(sign in line for sign in _SIGNS_OF_A_BUG):
            self.simulation.at(self.simulation.now, fail)  # In the runner's own thread it would be caught.
