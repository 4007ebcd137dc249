"""For the jobs whose slots stay owed, and for all jobs on the real clock.

With `rerun_if_died` and a day to start in, a slot or a request is lost if no copy of it got to its end mark.
Other jobs may lose a slot, and told_checker.py sees to those. A copy is early if a job that it needs had not
got to its end mark for that slot, and undue if no schedule had its slot. A pool is overfull if a copy starts
while others fill it.

A fault takes a holder away if it kills it, or freezes it or cuts it off for a good part of a lease, while its
copy runs or in the tick in which that ends. An outage cuts every holder off. Only the following is excused.

Unfinished:
- Its holder was killed, or was taken away until the copy's deadline. Any other copy must live.
Doubled:
- Nothing. But with `rerun_if_died`, a slot whose earlier copy's holder was taken away has only begun again.
Overlapped, or overfull:
- Nothing for a lease or a pool of one. In a larger pool, the holder of each copy too many was frozen or cut
  off, and has no `rerun_if_died` (faults.md, "A copy that loses its lease").
Early, or undue:
- Nothing.

Only a store that forgot writes excuses more. The copies of that moment may be doubled, and until their next
renewal they may overlap and overfill a pool.
A slot may be lost if the store could have held it: it was due, and no later slot of its job had begun.
After a restore, "only a slot of the present minute may run again" (faults.md, "Restoring a backup").
"""

import math
from collections import defaultdict
from itertools import pairwise

from benchmarks.soak.evidence import RECONNECTING, RESTORE, Finding, Verdict

# As a share of the lease.
_RENEWED_EVERY = 0.25


def check_owed(evidence):
    return _Check(evidence).verdict()


class _Check:
    def __init__(self, evidence):
        self._jobs, self._pools, self._ticks = evidence.owed, evidence.pools, evidence.ticks
        self._copies = [copy for copy in evidence.copies if copy.job in self._jobs]
        self._verdict = Verdict(0, evidence.faults)
        self._evidence, self._reach = evidence, evidence.reach
        self._by_job = self._grouped(lambda copy: copy.job)
        self._by_slot = self._grouped(lambda copy: (copy.job, copy.slot))

    def verdict(self):
        self._end_copies_without_a_mark()
        self._find_unfinished()
        self._find_doubled()
        self._find_lost()
        self._find_early()
        for job, copies in self._by_job.items():
            if self._jobs[job].get("without_overlapping"):
                self._find_too_many("overlapped", copies, 1)
        for (pool, _), copies in self._grouped(self._pool_of).items():
            if pool:
                self._find_too_many("overfull", copies, self._pools[pool]["size"])
        return self._verdict

    def _found(self, what, job, slot, causes):
        self._verdict.findings.append(Finding(what, job, slot, next(iter(causes), None)))

    def _grouped(self, key):
        groups = defaultdict(list)
        for copy in self._copies:
            groups[key(copy)].append(copy)
        return groups

    def _pool_of(self, copy):
        pool = self._jobs[copy.job].get("pool")
        return pool, copy.server if pool and self._pools[pool].get("scope") == "server" else None

    def _is_in_pool_of_one(self, copy):
        return self._pools.get(self._jobs[copy.job].get("pool"), {}).get("size") == 1

    def _lock_of(self, copy):
        return self._pool_of(copy) if self._is_in_pool_of_one(copy) else copy.job

    def _runs_alone(self, copy):
        return self._is_in_pool_of_one(copy) or self._jobs[copy.job].get("without_overlapping")

    def _took_away(self, copy):
        return [
            fault
            for fault, (since, until) in self._reach.items()
            if fault.aims_at(copy) and copy.start < until and copy.end >= since
        ]

    def _end_copies_without_a_mark(self):
        """SIGKILL ended them: with their parent, or at some time before the next copy under their lock."""
        kills = [fault for fault in self._reach if fault.effect == "killed"]
        for copies in self._grouped(self._lock_of).values():
            for copy, next_start in zip(
                copies, [*(each.start for each in copies[1:]), math.inf], strict=True
            ):
                if copy.end is None:
                    copy.end = next_start if self._runs_alone(copy) else math.inf
                    own = [kill for kill in kills if kill.aims_at(copy) and copy.start < self._reach[kill][1]]
                    if self._runs_alone(copy) and not self._is_first_cause(own, copy):
                        own = []
                    causes = own or self._took_away(copy)[::-1]
                    at = causes[0].span.first_byte if causes else 0
                    copy.end = max(copy.start, at if own else min(at, next_start))

    def _is_first_cause(self, kills, copy):
        """Whether a kill came before any other fault that could have ended it."""
        earlier = (fault for fault in self._took_away(copy) if fault.span.began < kills[0].span.began)
        return bool(kills) and not any(self._evidence.may_end(fault, copy) for fault in earlier)

    def _find_unfinished(self):
        for copy in (copy for copy in self._copies if not copy.finished):
            causes = [fault for fault in self._took_away(copy) if self._evidence.may_end(fault, copy)]
            self._found("unfinished", copy.job, copy.slot, reversed(causes))

    def _find_doubled(self):
        for (job, slot), copies in self._by_slot.items():
            for first, second in pairwise(copies):
                # A holder that was frozen just before its command began may be the second to make its mark.
                frozen = [fault for fault in self._took_away(second) if fault.effect == "frozen"]
                causes = [*reversed(self._took_away(first)), *frozen]
                causes = [fault for fault in causes if fault.span.first_byte <= second.start]
                if causes and "rerun_if_died" in self._jobs[job]:
                    self._found("begun again", job, slot, causes)
                else:
                    forgetting = [fault for fault in causes if fault.forgets]
                    self._found("doubled", job, slot, forgetting + self._restores_between(first, second))

    def _restores_between(self, first, second):
        """Those that came in the minute of their slot."""
        slots = list(self._ticks)
        return [
            fault
            for fault in self._evidence.faults
            if fault.name == RESTORE
            and first.start <= fault.span.last_byte
            and fault.span.first_byte <= second.start
            and slots[self._evidence.tick_number(fault.span.began)][:16] == first.slot[:16]
        ]

    def _find_lost(self):
        evidence = self._evidence
        for job in (job for job, keys in self._jobs.items() if "rerun_if_died" in keys):
            for slot in evidence.ticks:
                if evidence.cannot_be_missed(job, slot) and slot not in evidence.spare_ticks:
                    self._verdict.slots += 1
                    if any(copy.finished for copy in self._by_slot.get((job, slot), [])):
                        self._verdict.ran += 1
                    else:
                        self._found("lost", job, slot, (f for f in self._reach if self._forgot(f, job, slot)))

    def _forgot(self, fault, job, slot):
        if self._evidence.is_asked_just_after(fault, job, slot):
            return True
        was_due = fault.forgets and self._ticks[slot].began <= fault.span.ended + RECONNECTING
        earlier = (copy for copy in self._by_job.get(job, []) if copy.start < fault.span.first_byte)
        return was_due and not any(copy.slot > slot for copy in earlier)

    def _find_early(self):
        for copy in self._copies:
            needed = (
                self._by_slot.get((job, copy.slot), []) for job in self._jobs[copy.job].get("needs", [])
            )
            if not all(any(each.finished and each.end < copy.start for each in own) for own in needed):
                self._found("early", copy.job, copy.slot, [])
            if copy.slot in self._ticks and not self._evidence.may_be_due(copy.job, copy.slot):
                self._found("undue", copy.job, copy.slot, [])

    def _find_too_many(self, what, copies, room):
        running = []
        for copy in copies:
            running = [*(earlier for earlier in running if earlier.end > copy.start), copy]
            if len(running) > room:
                causes = list(
                    filter(None, (self._freed_its_place(each, copy.start, room) for each in running))
                )
                is_explained = len(running) - len(causes) <= room
                self._found(what, copy.job, copy.slot, causes if is_explained else [])
            elif room == 1 and copy.met_another:
                self._found(
                    what, copy.job, copy.slot, (each for each in self._took_away(copy) if each.forgets)
                )

    def _freed_its_place(self, holder, moment, room):
        goes_on = room > 1 and "rerun_if_died" not in self._jobs[holder.job]
        for fault in self._took_away(holder):
            is_meanwhile = fault.span.first_byte <= moment and (goes_on or moment < self._reach[fault][1])
            frees = fault.forgets or (goes_on and fault.effect in ("frozen", "unreachable"))
            if (is_meanwhile and frees) or self._is_before_renewal(fault, moment):
                return fault
        return None

    def _is_before_renewal(self, fault, moment):
        """faults.md, "The backend forgets": "Until the next renewal, another machine may start" a copy."""
        if not fault.forgets or moment < fault.span.first_byte:
            return False
        evidence = self._evidence
        renewed_by = fault.span.ended + RECONNECTING + _RENEWED_EVERY * evidence.lease
        return evidence.tick_number(evidence.time_of(moment)) <= evidence.tick_number(renewed_by)
