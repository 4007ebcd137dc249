"""What the checkers read, and what they find. Like them, it knows nothing of cronlock.

To `marks` each job appends a line as it starts and another as it ends: `+ JOB SLOT SERVER PARENT PID`, and
the same with `-`, or with `x` if SIGTERM ended it. A line's offset is its time. A copy with neither got
SIGKILL. One that finds another alive under its lock adds a line with `!`.
`log` has the jobs, then each tick, fault, edit, request and alert, with its span in
seconds and offsets. `history` has what `cronlock history --json` printed of the slots that did not succeed.
"""

import json
import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

# A tick waits "some 5 seconds" for the store, and reconnecting takes a part of them.
PATIENCE = 4
RECONNECTING = 1
# A job may write its start mark just after its parent's death. Much later, the pid is another process's.
_BYTES_IN_FLIGHT = 100_000
_INIT = 1
# A holder ends its job after 0.7 of a lease without a renewal. The last one may be 0.25 old when the fault
# begins, and the next comes a moment after it has ended.
_SILENCE = 0.3
# Memcached and DynamoDB count in whole seconds, and round up.
LATE_EXPIRY = 2
# A `run` keeps the schedule with which it started until its minute is over.
_OLD_SCHEDULE_LASTS = 65
# faults.md: "A longer gap owes nothing." That is ten minutes, counted in whole ticks.
_SHORT_GAP = 8 * 60
DAY = 86400
# The name of the fault that puts an old copy of the store back.
RESTORE = "restore"


class Span(NamedTuple):
    began: float
    ended: float
    first_byte: int
    last_byte: int

    @property
    def seconds(self):
        return self.ended - self.began

    def touches(self, began, ended):
        return self.began <= ended and began <= self.ended


class Fault(NamedTuple):
    name: str
    span: Span
    # killed, frozen or unreachable. It hits the process `pid` of `lane`, or else `server`, or else all.
    effect: str | None = None
    pid: int | None = None
    lane: str | None = None
    server: str | None = None
    # How many acknowledged writes the store may have lost.
    forgets: float = 0

    def aims_at(self, copy):
        return copy.parent == self.pid if self.pid else self.server in (None, copy.server)

    def hit(self, copy):
        return self.aims_at(copy) and copy.start <= self.span.last_byte + _BYTES_IN_FLIGHT * bool(self.pid)

    @property
    def exhausts_patience(self):
        return self.effect == "unreachable" and self.span.seconds >= PATIENCE


@dataclass(eq=False, slots=True)
class Copy:
    job: str
    slot: str
    server: str
    parent: int
    start: int
    end: int | None = None
    finished: bool = False
    met_another: bool = False


class Alert(NamedTuple):
    """As the webhook got it. A message about many jobs is one of these for each, without a slot."""

    event: str
    job: str | None
    slot: str | None
    server: str | None
    # The schedule file whose tick sent it.
    sender: str
    span: Span
    # Whether it is a `recovered` that leaves other troubles open, and whether it sums up other alerts.
    is_partial: bool
    has_others: bool


class Line(NamedTuple):
    """Of history. `at` is when its run began, or else when it was written."""

    job: str
    slot: str
    outcome: str
    at: float


class Edit(NamedTuple):
    # The seconds between each job's slots, from now on. None for a job without a timing.
    periods: dict[str, int | None]
    span: Span


class Finding(NamedTuple):
    # doubled, begun again, lost, overlapped, early, overfull, silent, false, repeated, undue: no schedule had
    # the slot, or unfinished: a copy that did not get to its end mark
    what: str
    job: str
    slot: str
    cause: Fault | None


@dataclass
class Verdict:
    slots: int
    faults: list[Fault]
    ran: int = 0
    # Each is a job and a slot.
    held_back: set = field(default_factory=set)
    behind_dead_lease: set = field(default_factory=set)
    told: int = 0
    findings: list[Finding] = field(default_factory=list)

    def count(self, what):
        return sum(finding.what == what for finding in self.findings)

    @property
    def unexplained(self):
        return [finding for finding in self.findings if not finding.cause]


def lane_of(job):
    return job.rpartition("-")[0]


def window_of(keys):
    return int(keys.get("catch_up", {}).get("within", "0s").removesuffix("s"))


@dataclass
class Evidence:
    # The names of the plain jobs under --at, and the keys of all others.
    jobs: list[str]
    owed: dict[str, dict]
    pools: dict[str, dict]
    lease: float
    # By their slots: one for each minute under --at, and one for each second on the real clock.
    ticks: dict[str, Span]
    # In these, the servers only start up or settle. Their slots need not be told.
    spare_ticks: set[str]
    faults: list[Fault]
    copies: list[Copy]
    alerts: list[Alert]
    edits: list[Edit]
    history: list[Line]
    # By job and slot: acknowledged, for no server (and so to be missed), withdrawn, or unsure.
    requests: dict[tuple[str, str], str]
    # Of these jobs, only what was requested is due.
    on_request: Collection[str] = ()
    ticks_in_a_minute: int = 1
    # How long a server may need to record a result. Under --at it has done so before the next tick.
    slack: float = 0

    @cached_property
    def copies_of(self):
        """By job, and by job and slot."""
        groups = defaultdict(list)
        for copy in self.copies:
            groups[copy.job].append(copy)
            groups[copy.job, copy.slot].append(copy)
        return groups

    @cached_property
    def reach(self):
        """For each fault that can take a holder away, the offsets between which its ticks lie."""
        ticks, reach = self._spans, {}
        for fault in self.faults:
            is_long = fault.effect and fault.span.seconds >= _SILENCE * self.lease
            if fault.effect == "killed" or fault.forgets or is_long:
                after = self.tick_number(fault.span.ended + RECONNECTING) + 1
                since = ticks[self.tick_number(fault.span.began - self.slack)].first_byte
                reach[fault] = since, ticks[after].first_byte if after < len(ticks) else math.inf
        return reach

    @cached_property
    def _spans(self):
        return list(self.ticks.values())

    def tick_number(self, time):
        return max(0, bisect_right(self._spans, time, key=lambda tick: tick.began) - 1)

    def time_of(self, offset):
        """The end of the tick in which this mark was made."""
        number = bisect_left(self._spans, offset + 1, key=lambda tick: tick.last_byte)
        return self._spans[number].ended if number < len(self._spans) else math.inf

    def minutes_after(self, time, minutes):
        """By the servers' clocks."""
        number = self.tick_number(time) + minutes * self.ticks_in_a_minute
        return self._spans[number].ended if number < len(self._spans) else math.inf

    def may_end(self, fault, copy):
        """Whether its deadline may have come in this fault: faults.md, "A copy that loses its lease"."""
        keys = self.owed.get(copy.job, {"without_overlapping": True})
        is_in_pool_of_one = self.pools.get(keys.get("pool"), {}).get("size") == 1
        if fault.effect == "killed" or "rerun_if_died" in keys or is_in_pool_of_one:
            return True
        if not keys.get("without_overlapping"):
            return False
        # Under --at there are no edits, and the next slot comes at any moment.
        periods = [edit.periods.get(copy.job, 0) for edit in self.edits]
        if None in periods:
            return False  # It has no timing, and so no next slot.
        next_slot = self.ticks[copy.slot].began + min(periods, default=0) if copy.slot in self.ticks else 0
        return next_slot <= fault.span.ended + self.lease

    def is_asked_just_after(self, fault, job, slot):
        """faults.md: "A request from the first two minutes after the restore may be missed too"."""
        if fault.name != RESTORE or job not in self.on_request or slot not in self.ticks:
            return False
        return fault.span.began <= self.ticks[slot].began <= fault.span.ended + 2 * 60

    def all_needs(self, job):
        needs = self.owed.get(job, {}).get("needs", [])
        return [*needs, *(further for needed in needs for further in self.all_needs(needed))]

    def is_due(self, job, slot):
        if job in self.on_request:
            return self.requests.get((job, slot)) in ("acknowledged", "for no server")
        return all(self._verdicts_of_schedules(job, slot)) or self.is_of_short_gap(job, slot)

    def is_of_short_gap(self, job, slot):
        """The job was out of the schedule then, and came back in time for the slot to run or be missed."""
        if slot not in self.ticks:
            return False
        tick = self.ticks[slot]
        having = [edit for edit in self.edits if job in edit.periods]
        for left, next_edit in pairwise(self.edits):
            back = next((edit for edit in having if edit.span.began > next_edit.span.began), None)
            if back and job in left.periods and job not in next_edit.periods:
                left_at = next_edit.span.began
                is_near = left_at <= tick.ended and tick.began <= back.span.began + _OLD_SCHEDULE_LASTS
                is_short = back.span.began < left_at + _SHORT_GAP
                if is_near and is_short and _has(left, job, slot) and _has(back, job, slot):
                    return True
        return False

    def may_be_due(self, job, slot):
        if job in self.on_request:
            return self.requests.get((job, slot), "withdrawn") != "withdrawn"
        return (
            self.is_scheduled(job, slot)
            or self.is_of_short_gap(job, slot)
            or self._is_of_first_minute(job, slot)
            or self._is_of_unseen_edit(job, slot)
        )

    def _is_of_unseen_edit(self, job, slot):
        """faults.md: "Until a tick has checked the job under the new file", as a blackout can prevent."""
        if slot not in self.ticks:
            return False
        due_at = self.ticks[slot].began
        blackouts = (fault for fault in self.faults if fault.name == "blackout")
        was_dark = any(fault.span.touches(due_at - _OLD_SCHEDULE_LASTS, due_at) for fault in blackouts)
        return was_dark and any(self._verdicts_of_schedules(job, slot, 2 * _OLD_SCHEDULE_LASTS))

    def _is_of_first_minute(self, job, slot):
        """A new job begins at the top of its first tick's minute, which may be before the soak began."""
        first = next(iter(self.ticks))
        return (
            slot < first and slot[:16] == first[:16] and any(_has(each, job, slot) for each in self.edits[:1])
        )

    def is_scheduled(self, job, slot):
        """For a while after an edit, the servers hold two schedules."""
        return slot in self.ticks and any(self._verdicts_of_schedules(job, slot))

    def cannot_be_missed(self, job, slot):
        """It has a day to start in, and no soak is that long."""
        if job in self.on_request:
            return self.requests.get((job, slot)) == "acknowledged"
        has_a_day = slot in self.ticks and window_of(self.owed.get(job, {})) == DAY
        return (
            has_a_day and all(self._verdicts_of_schedules(job, slot)) and not self.is_edited_away(job, slot)
        )

    def is_edited_away(self, job, slot):
        later = (edit for edit in self.edits if edit.span.began > self.ticks[slot].began)
        return job not in self.on_request and not all(_has(edit, job, slot) for edit in later)

    def _verdicts_of_schedules(self, job, slot, old_lasts=_OLD_SCHEDULE_LASTS):
        tick, edits = self.ticks[slot], self.edits
        first = bisect_right(edits, tick.began - old_lasts, key=lambda edit: edit.span.began)
        last = bisect_right(edits, tick.ended, key=lambda edit: edit.span.began)
        return [_has(edit, job, slot) for edit in edits[max(0, first - 1) : last]] or [True]


def _has(edit, job, slot):
    period = edit.periods.get(job)
    return bool(period) and datetime.fromisoformat(slot).timestamp() % period == 0


def read_evidence(folder):
    header, *events = _read_json_lines(folder / "log")
    of_kind = defaultdict(list)
    for event in events:
        of_kind[event.pop("kind")].append(event | {"span": Span(*event["span"])})
    faults, copies = [Fault(**event) for event in of_kind["fault"]], _read_copies(folder / "marks")
    _find_parents_of_orphans(copies, [fault for fault in faults if fault.effect == "killed" and fault.pid])
    # A later reading knows better: the result of a run that seemed dead may have come after all.
    lines = {run: Line(*line) for run, *line in _read_json_lines(folder / "history")}
    return Evidence(
        **header,
        ticks={event["slot"]: event["span"] for event in of_kind["tick"]},
        spare_ticks={event["slot"] for event in of_kind["tick"] if event.get("is_spare")},
        faults=faults,
        copies=copies,
        alerts=[alert for event in of_kind["alert"] for alert in _alerts_in(**event)],
        edits=[Edit(**event) for event in of_kind["edit"]],
        history=list(lines.values()),
        requests={(event["job"], event["slot"]): event["state"] for event in of_kind["request"]},
    )


def _read_json_lines(path):
    """The last line may be only half written, while the soak goes on."""
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]]


def _alerts_in(body, sender, span):
    jobs = body.get("jobs") or [body["job"]]
    has_others = any(words in body.get("text", "") for words in ("other request", "Not sent before"))
    return [
        Alert(body["event"], job, body["slot"], body["server"], sender, span, "partial" in body, has_others)
        for job in jobs
    ]


def _read_copies(path):
    copies, running, offset = [], {}, 0
    with path.open() as marks:
        for line in (line for line in marks if line.endswith("\n")):
            sign, job, slot, server, parent, _ = line.split()
            if sign == "+":
                copies.append(Copy(job, slot, server, int(parent), offset))
                running[line[1:]] = copies[-1]
            elif sign == "!":
                running[line[1:]].met_another = True
            # SIGTERM may also come just before the start mark, or just after the end mark.
            elif copy := running.pop(line[1:], None):
                copy.end, copy.finished = offset, sign == "-"
            offset += len(line)
    return copies


def _find_parents_of_orphans(copies, kills):
    """A shell whose parent was killed while it was starting names init as its parent."""
    for copy in (copy for copy in copies if copy.parent == _INIT):
        for kill in kills:
            just_after = 0 <= copy.start - kill.span.first_byte <= _BYTES_IN_FLIGHT
            if just_after and kill.lane == lane_of(copy.job):
                copy.parent = kill.pid
