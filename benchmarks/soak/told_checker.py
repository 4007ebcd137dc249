"""For every job: a slot that is due ran, was held back on purpose or was told. Any other is silent.

It ran if a copy got to its end mark. One that only began must be told. A request that was acknowledged,
and not withdrawn, counts as a slot.

It was held back if its job skips overlaps, and:
- an earlier copy ran during its tick; or
- history says that it was skipped, and another copy ran at about that time, or a fault had taken a holder
  away less than a lease before. For a plain job under --at, checker.py says which leases that may have left.
A `start` that wants the lease of a run which died with its container is held back too.

An event is told once for a job, so an alert need not name the slot. It stands from its arrival until the
job's `recovered`. But each `start` needs an alert that names it or counts it, and that stands for no other.
A slot was told if history has a line for that very slot, and:
- the line says missed, died or failed, and an alert of that event for that job stood when the line was
  written, or arrived within the allowance below; or
- the line says missed, and so does that of the slot before, which was told; or
- the line says that its needs were unmet, and a `blocked` stood as above, or the cause was told.
A retry that was told to have gone wrong needs no second alert for the job that was to follow it.

A store that forgets excuses a silent slot only if it could have held it: the slot was due, and its window and
the allowance had not passed. After that, an alert must have come, and only the line in history may be gone.

A slot that an edit took away is told ten minutes after the last edit. If the soak ends sooner and it is still
untold, it is not counted at all.
"""

import math
from collections import defaultdict
from itertools import pairwise

from benchmarks.soak.checker import blocks
from benchmarks.soak.evidence import LATE_EXPIRY, RECONNECTING, Finding, Verdict, window_of

_EVENT_OF = {"missed": "missed", "died": "died", "failed": "failed", "skipped_needs": "blocked"}
# The allowance. In real time: a long fault, the lease after it, a dead holder's, and a dead sender's turn.
_LEASES, _SECONDS = 3, 20
# Then by the servers' clocks: the next tick, and the limit on messages in a minute.
_MINUTES = 4
_MISSED_AFTER_MINUTES = 2
# History gives whole seconds, and two servers may write the same line.
_LINE_IS_LATE_BY = 2
_TOLD_AFTER_EDIT = 13 * 60
# A slot under a minute may start this late.
_LATE_START = 5


def check_told(evidence, plain, ends_at=None):
    """`plain` is checker.py's verdict. `ends_at` is for a soak that goes on."""
    return _Check(evidence, plain, ends_at).verdict()


class _Check:
    def __init__(self, evidence, plain, ends_at):
        self._evidence, self._plain = evidence, plain
        self._ends_at = ends_at or max(tick.ended for tick in evidence.ticks.values())
        self._verdict = Verdict(0, evidence.faults)
        self._lines, self._standing = defaultdict(list), defaultdict(list)
        self._forgetting = [fault for fault in evidence.faults if fault.forgets]
        for line in evidence.history:
            self._lines[line.job, line.slot].append(line)
        recovered_at = {}
        for alert in reversed(evidence.alerts):
            is_end_of_request = alert.is_partial and not alert.slot
            if alert.event == "recovered" and not is_end_of_request:
                recovered_at[alert.job] = alert.span.began
            else:
                until = recovered_at.get(alert.job, math.inf)
                self._standing[alert.job, alert.event].append((alert, until))

    def verdict(self):
        evidence = self._evidence
        for job in [*evidence.jobs, *evidence.owed]:
            follows_told_miss = False
            for slot in (slot for slot in evidence.ticks if evidence.may_be_due(job, slot)):
                is_missed = any(line.outcome == "missed" for line in self._lines.get((job, slot), []))
                is_told = (
                    is_missed and follows_told_miss and job not in evidence.on_request
                ) or self._is_told(job, slot)
                is_due = evidence.is_due(job, slot)
                if is_missed or is_due or (job, slot) in evidence.copies_of:
                    follows_told_miss = is_missed and is_told
                if is_due and slot not in evidence.spare_ticks:
                    self._count(job, slot, is_told)
        return self._verdict

    def _count(self, job, slot, is_told):
        verdict, copies = self._verdict, self._evidence.copies_of.get((job, slot), [])
        if self._has_succeeded(job, slot):
            verdict.ran += 1
        elif is_told or self._was_told_and_forgotten(job, slot):
            verdict.told += 1
        elif not copies and self._is_held_back(job, slot):
            verdict.held_back.add((job, slot))
        elif self._awaits_other_schedule(job, slot):
            return
        else:
            causes = (fault for fault in self._forgetting if self._could_have_held(fault, job, slot))
            verdict.findings.append(Finding("silent", job, slot, next(causes, None)))
        verdict.slots += 1

    def _is_told(self, job, slot):
        for line in self._lines.get((job, slot), []):
            ends = (copy.end for copy in self._evidence.copies_of.get((job, slot), []) if not copy.finished)
            known_at = max([line.at, *map(self._evidence.time_of, ends)])
            if self._stood(
                job, _EVENT_OF.get(line.outcome), line.at - _LINE_IS_LATE_BY, self._allowed(known_at), slot
            ):
                return True
            if line.outcome == "skipped_needs" and self._is_cause_told(line):
                return True
        is_retry = job in self._evidence.on_request
        return is_retry and any(
            self._is_told(needed, slot) or self._was_given_up_for_dead(needed, slot)
            for needed in self._evidence.all_needs(job)
        )

    def _was_given_up_for_dead(self, job, slot):
        """faults.md: "A `retry` ends with that `died`, so retry the jobs that were to follow it"."""
        evidence = self._evidence
        for copy in evidence.copies_of.get((job, slot), []):
            began = evidence.time_of(copy.start)
            was_silent = any(fault.hit(copy) for fault in evidence.reach)
            if was_silent and self._stood(job, "died", began, self._allowed(began)):
                return True
        return False

    def _is_cause_told(self, line):
        return any(
            self._is_told(needed, line.slot)
            or self._ends_told_row(needed, line.slot)
            or self._was_told_as_dead(needed, line)
            for needed in self._evidence.all_needs(line.job)
        )

    def _was_told_as_dead(self, job, line):
        """Its own result has since replaced that in history, too late for the dependant.

        faults.md: "the jobs that need it run if their windows are still open".
        """
        since, until = line.at - _LINE_IS_LATE_BY, self._allowed(line.at)
        return self._has_succeeded(job, line.slot) and self._stood(job, "died", since, until, line.slot)

    def _has_succeeded(self, job, slot):
        return any(copy.finished for copy in self._evidence.copies_of.get((job, slot), []))

    def _ends_told_row(self, job, slot):
        evidence = self._evidence
        for each in (
            each for each in reversed(evidence.ticks) if each <= slot and evidence.is_due(job, each)
        ):
            if not any(line.outcome == "missed" for line in self._lines.get((job, each), [])):
                return False
            if self._is_told(job, each):
                return True
        return False

    def _stood(self, job, event, since, until, slot=None):
        return any(
            alert.span.began <= until and since <= went and (not slot or self._may_stand_for(alert, slot))
            for alert, went in self._standing.get((job, event), [])
        )

    def _may_stand_for(self, alert, slot):
        is_start = alert.job in self._evidence.on_request and not self._evidence.is_scheduled(alert.job, slot)
        return not is_start or alert.slot in (slot, None) or alert.has_others

    def _allowed(self, time):
        return self._evidence.minutes_after(time + _LEASES * self._evidence.lease + _SECONDS, _MINUTES)

    def _told_by(self, job, slot):
        """When its window and the allowance have passed."""
        evidence = self._evidence
        within = window_of(evidence.owed.get(job, {})) or 60
        return self._allowed(
            evidence.minutes_after(evidence.ticks[slot].began, within // 60 + _MISSED_AFTER_MINUTES)
        )

    def _could_have_held(self, fault, job, slot):
        was_due = self._evidence.ticks[slot].began <= fault.span.ended + RECONNECTING
        return was_due and fault.span.began <= self._told_by(job, slot)

    def _was_told_and_forgotten(self, job, slot):
        since, until = self._evidence.ticks[slot].began, self._told_by(job, slot)
        jobs = [job, *self._evidence.all_needs(job)]
        return any(fault.span.began > until for fault in self._forgetting) and any(
            self._stood(each, event, since, until) for each in jobs for event in _EVENT_OF.values()
        )

    def _is_held_back(self, job, slot):
        evidence, plain = self._evidence, self._plain
        if job not in evidence.owed:
            return (job, slot) in plain.held_back or (job, slot) in plain.behind_dead_lease
        keys, tick, copies = evidence.owed[job], evidence.ticks[slot], evidence.copies_of.get(job, [])
        if "on_request" in keys and keys.get("without_overlapping"):
            return self._is_behind_a_silent_run(job, slot)
        waits = "on_overlap" in keys or "on_request" in keys or keys.get("catch_up", {}).get("slots") == "all"
        if waits or not keys.get("without_overlapping"):
            return False
        if any(blocks(copy, slot, tick) for copy in copies):
            return True
        if not any(line.outcome == "skipped_running" for line in self._lines.get((job, slot), [])):
            return False
        since, until = tick.began - evidence.slack, tick.ended + _LATE_START
        lingering = evidence.lease + LATE_EXPIRY
        return any(
            evidence.time_of(copy.start) <= until and since <= evidence.time_of(copy.end) for copy in copies
        ) or any(fault.span.touches(tick.began - lingering, until) for fault in evidence.reach)

    def _is_behind_a_silent_run(self, job, slot):
        """faults.md: a request "that wants a silent run's slot or its lease waits", if its server is gone."""
        return any(
            line.outcome == "died" and line.slot < slot and self._is_told(job, line.slot)
            for line in self._evidence.history
            if line.job == job and self._has_left_no_server(line)
        )

    def _has_left_no_server(self, line):
        """Only these faults replace a server by one with another name. The line has the run's start."""
        return any(
            fault.span.touches(line.at - _LINE_IS_LATE_BY, line.at + _SECONDS)
            for fault in self._evidence.faults
            if fault.name in ("blackout", "kill-container")
        )

    def _awaits_other_schedule(self, job, slot):
        pairs = pairwise(self._evidence.edits)
        changes = (new for old, new in pairs if old.periods.get(job) != new.periods.get(job))
        is_too_soon = any(edit.span.began + _TOLD_AFTER_EDIT > self._ends_at for edit in changes)
        return is_too_soon and self._evidence.is_edited_away(job, slot)
