"""What the checkers read, and what they find. Like them, it knows nothing of cronlock.

To `marks` each job appends a line as it starts and another as it ends: `+ JOB SLOT SERVER PARENT PID`, and
the same with `-`, or with `x` if SIGTERM ended it. A line's offset is its time. A copy with neither ran until
its parent was killed. `log` is the injector's: the jobs, then each tick and each fault, with its span in
seconds and in offsets.
"""

import json
from dataclasses import dataclass, field
from typing import NamedTuple

# A tick waits "some 5 seconds" for the store, and reconnecting takes a part of them.
PATIENCE = 4
RECONNECTING = 1
# A job may write its start mark just after its parent's death. Much later, the pid is another process's.
_BYTES_IN_FLIGHT = 100_000
_INIT = 1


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
    # killed or frozen: the process `pid`, which runs `lane`. unreachable: from `server`, or else from all.
    effect: str | None = None
    pid: int | None = None
    lane: str | None = None
    server: str | None = None
    # How many acknowledged writes the store may have lost.
    forgets: float = 0

    def hit(self, copy):
        if self.pid:
            return copy.parent == self.pid and copy.start <= self.span.last_byte + _BYTES_IN_FLIGHT
        return self.server in (None, copy.server) and copy.start <= self.span.last_byte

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


class Finding(NamedTuple):
    # doubled, lost, overlapped, early, overfull, or unfinished: a copy that did not get to its end mark
    what: str
    job: str
    slot: str
    cause: Fault | None


@dataclass
class Verdict:
    slots: int
    faults: list[Fault]
    ran: int = 0
    skipped: int = 0
    findings: list[Finding] = field(default_factory=list)

    def count(self, what):
        return sum(finding.what == what for finding in self.findings)

    @property
    def unexplained(self):
        return [finding for finding in self.findings if not finding.cause]


def lane_of(job):
    return job.rpartition("-")[0]


class Evidence(NamedTuple):
    # The names of the plain jobs, and the keys of each job whose slots stay owed.
    jobs: list[str]
    owed: dict[str, dict]
    pools: dict[str, dict]
    lease: float
    ticks: dict[str, Span]
    faults: list[Fault]
    copies: list[Copy]


def read_evidence(folder):
    header, *events = map(json.loads, (folder / "log").read_text().splitlines())
    for event in events:
        event["span"] = Span(*event["span"])
    ticks = {event["slot"]: event["span"] for event in events if "slot" in event}
    faults = [Fault(**event) for event in events if "slot" not in event]
    copies = _read_copies(folder / "marks")
    _find_parents_of_orphans(copies, [fault for fault in faults if fault.effect == "killed"])
    return Evidence(**header, ticks=ticks, faults=faults, copies=copies)


def _read_copies(path):
    copies, running, offset = [], {}, 0
    with path.open() as marks:
        for line in marks:
            sign, job, slot, server, parent, _ = line.split()
            if sign == "+":
                copies.append(Copy(job, slot, server, int(parent), offset))
                running[line[1:]] = copies[-1]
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
