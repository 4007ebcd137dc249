"""Counts the alerts that were false, and those that were repeated.

False:
- `missed`, as an alert or as a line of history, for a slot that began, that no schedule had, or whose window
  was a day long and that no edit took away.
- `died` as a line of history, for a run that succeeded and whose runner was not killed.
- `died` or `failed`, unless a fault took a holder away on that server between the slot and the end of its
  run. A copy that did not get to its end mark also makes `failed` true.
- `blocked`, unless a needed job's slot had not succeeded, or may have seemed dead.
- `recovered`, unless the slot that it names had succeeded, or had failed under `slots: all` and was past its
  window, or an edit has taken the job away.
- `backend_error`, unless that server had been without the store for about 5 s.
- Any other event.
A message about many jobs names no slot. For each job, one of its latest slots must then make it true.

Repeated:
- The same event again without a `recovered` in between, a `recovered` with no alert before it, or `missed`
  twice for one slot. The manual allows that if a fault took the sender away just as the first one arrived.
- Each request is told by itself. For the jobs that take them, only the same event for the same slot counts.
  A partial `recovered` is the end of one of them, and not of the incident.

A store that forgets excuses a repetition across that moment, and a false alert about a slot due by then.
A restore also excuses one repetition of each job's event, if the first alert was about a slot due by then.
"""

import math

from benchmarks.soak.evidence import RECONNECTING, RESTORE, Finding, Verdict, window_of

# From a message's arrival until its sender has noted that.
_NOTED_WITHIN = 2
_LATEST_MINUTES = 15


def check_alerts(evidence):
    return _Check(evidence).verdict()


class _Check:
    def __init__(self, evidence):
        self._evidence = evidence
        self._verdict = Verdict(len(evidence.alerts), evidence.faults)
        self._forgetting = [fault for fault in evidence.faults if fault.forgets]
        self._told_again_after_restore = set()

    def verdict(self):
        self._find_false()
        self._find_repeated()
        return self._verdict

    def _found(self, what, job, slot, causes):
        self._verdict.findings.append(Finding(what, job, slot, next(iter(causes), None)))

    def _find_false(self):
        evidence = self._evidence
        for alert in evidence.alerts:
            slots = [alert.slot] if alert.slot else self._latest_slots(alert)
            if not (
                any(self._is_true(alert, slot) for slot in slots)
                if alert.job
                else self._is_true_of_store(alert)
            ):
                causes = self._forgot(alert.job, slots[0], alert.span.began) if slots else []
                self._found("false", f"{alert.event} of {alert.job or alert.server}", alert.slot, causes)
        for job, slot, outcome, at in evidence.history:
            if outcome == "missed" and not self._was_missed(job, slot):
                self._found("false", f"missed in the history of {job}", slot, self._forgot(job, slot, at + 1))
            if outcome == "died" and self._kept_its_result(job, slot):
                self._found("false", f"died in the history of {job}", slot, self._forgot(job, slot, math.inf))

    def _kept_its_result(self, job, slot):
        """Whether the slot's only run succeeded, and nothing killed its runner before it could say so.

        faults.md: "When the result arrives, it replaces that".
        """
        evidence = self._evidence
        copies = evidence.copies_of.get((job, slot), [])
        if len(copies) != 1 or not copies[0].finished or slot not in evidence.ticks:
            return False
        # A `died` line may also be that of a runner which vanished before the command, and was rerun.
        if "rerun_if_died" in evidence.owed.get(job, {}) or job in evidence.on_request:
            return False
        due_at = evidence.ticks[slot].began
        # A long fault, and the next tick, which delivers what waits in the state folder.
        delivered_by = evidence.minutes_after(evidence.time_of(copies[0].end) + 3 * evidence.lease, 1)
        kills = (fault for fault in evidence.faults if fault.effect == "killed" and fault.aims_at(copies[0]))
        return not any(kill.span.touches(due_at, delivered_by) for kill in kills)

    def _forgot(self, job, slot, before):
        due_at = tick.began if (tick := self._evidence.ticks.get(slot)) else math.inf
        for fault in self._forgetting:
            was_due = due_at <= fault.span.ended + RECONNECTING and fault.span.began <= before
            if was_due or self._evidence.is_asked_just_after(fault, job, slot):
                yield fault

    def _latest_slots(self, alert):
        evidence = self._evidence
        last = evidence.tick_number(alert.span.began) + 1
        first = evidence.tick_number(alert.span.began - 60)
        first = max(0, first - _LATEST_MINUTES * evidence.ticks_in_a_minute)
        slots = list(evidence.ticks)[first:last]
        return [
            slot
            for slot in slots
            if evidence.may_be_due(alert.job, slot) or evidence.is_scheduled(alert.job, slot)
        ]

    def _is_true(self, alert, slot):
        evidence, job = self._evidence, alert.job
        if (
            job in evidence.on_request
            and alert.event in ("failed", "missed", "blocked")
            and evidence.is_scheduled(job, slot)
        ):
            return True  # Its scheduled runs are made to fail, and leave no marks.
        match alert.event:
            case "missed":
                return self._was_missed(job, slot)
            case "died":
                return self._may_seem_dead(alert, job, slot)
            case "failed":
                copies = evidence.copies_of.get((job, slot), [])
                return not all(copy.finished for copy in copies) or self._may_seem_dead(alert, job, slot)
            case "blocked":
                return any(
                    not self._has_succeeded(alert, needed, slot) or self._may_seem_dead(alert, needed, slot)
                    for needed in evidence.all_needs(job)
                )
            case "recovered":
                edits = (edit for edit in evidence.edits if edit.span.began < alert.span.began)
                has_left = any(job not in edit.periods for edit in edits)
                return self._has_succeeded(alert, job, slot) or has_left or self._is_given_up(alert, slot)
        return False

    def _is_given_up(self, alert, slot):
        evidence, keys = self._evidence, self._evidence.owed.get(alert.job, {})
        if keys.get("catch_up", {}).get("slots") != "all" or slot not in evidence.ticks:
            return False
        age = evidence.tick_number(alert.span.began) - evidence.tick_number(evidence.ticks[slot].began)
        is_too_old = age >= window_of(keys) // 60 * evidence.ticks_in_a_minute
        return is_too_old and self._is_true(alert._replace(event="failed"), slot)

    def _was_missed(self, job, slot):
        evidence = self._evidence
        if (job, slot) in evidence.copies_of or not evidence.may_be_due(job, slot):
            return False
        return not evidence.cannot_be_missed(job, slot)

    def _has_succeeded(self, alert, job, slot):
        copies = self._evidence.copies_of.get((job, slot), [])
        return any(copy.finished and copy.end < alert.span.last_byte for copy in copies)

    def _may_seem_dead(self, alert, job, slot):
        evidence = self._evidence
        due_at = tick.began if (tick := evidence.ticks.get(slot)) else 0
        ends = [copy.end for copy in evidence.copies_of.get((job, slot), []) if copy.finished]
        return any(
            (not fault.server or not alert.server or fault.server == alert.server)
            and fault.span.touches(due_at - RECONNECTING, alert.span.began)
            and since <= max(ends, default=math.inf)
            for fault, (since, _) in evidence.reach.items()
        )

    def _is_true_of_store(self, alert):
        def cut_it_off(fault):
            is_there = not fault.server or not alert.server or fault.server == alert.server
            return (
                (fault.exhausts_patience or fault.forgets)
                and is_there
                and fault.span.began < alert.span.began
            )

        since = alert.span.began - 3 * 60
        faults = (
            fault for fault in self._evidence.faults if alert.event == "recovered" or fault.span.ended > since
        )
        return alert.event in ("backend_error", "recovered") and any(map(cut_it_off, faults))

    def _find_repeated(self):
        standing, recoveries, named = {}, {}, {}
        for alert in (each for each in self._evidence.alerts if not each.is_partial):
            subject = alert.job or (alert.server, alert.sender)
            told = standing.setdefault(subject, {})
            if alert.event == "recovered":
                is_repeated, first = not told, recoveries.get(subject)
                recoveries[subject] = alert
                told.clear()
            else:
                first = told.get(alert.event)
                if alert.job in self._evidence.on_request:
                    may_die_again = (
                        "rerun_if_died" in self._evidence.owed[alert.job] and alert.event == "died"
                    )
                    first = None if may_die_again else named.get((subject, alert.event, alert.slot))
                elif alert.event == "missed":
                    first = first or named.get((subject, alert.event, alert.slot))
                is_repeated, told[alert.event] = bool(first), alert
                if alert.slot:
                    named[subject, alert.event, alert.slot] = alert
            if is_repeated:
                causes = [fault for fault in self._evidence.reach if first and _repeats(fault, first, alert)]
                causes = causes or self._restores_that_tell_again(first, alert)
                self._found("repeated", f"{alert.event} of {alert.job or alert.server}", alert.slot, causes)

    def _restores_that_tell_again(self, first, second):
        """faults.md: "The first later slot that goes wrong in each way is told"."""
        subject = second.job, second.event
        if not second.job or second.event == "recovered" or subject in self._told_again_after_restore:
            return []
        slots = [first.slot] if first.slot else self._latest_slots(first)
        forgetting = self._forgot(first.job, slots[0], second.span.began) if slots else []
        restores = [fault for fault in forgetting if fault.name == RESTORE]
        if restores:
            self._told_again_after_restore.add(subject)
        return restores


def _repeats(fault, first, second):
    until = second.span.began if fault.forgets else first.span.began + _NOTED_WITHIN
    return fault.span.touches(first.span.began - RECONNECTING, until)
