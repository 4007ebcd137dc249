"""For the jobs with `catch_up: {slots: all}` and `rerun_if_died`, which promise far more than the plain ones.

A slot is lost if no copy of it got to its end mark. A copy is early if a job that it needs had not got to its
end mark for that slot. A pool is overfull if a copy starts while others fill it.

A fault takes a holder away if it kills it, or freezes it or cuts it off for a good part of a lease, while its
copy runs or in the tick in which that ends. An outage cuts every holder off. Only the following is excused.

Unfinished, or doubled (begun again):
- The earlier copy's holder was taken away.
Overlapped, or overfull:
- The holder of each copy too many was frozen.
Early:
- Nothing.

Only a store that forgot writes excuses more: slots up to then may be lost, and the copies of that moment may
be doubled, overlap and overfill a pool.
"""

import math
from collections import defaultdict
from itertools import pairwise

from benchmarks.soak.evidence import RECONNECTING, Finding, Verdict

# A holder ends its job after 0.7 of a lease without a renewal. The last one may be 0.25 old when the fault
# begins, and the next comes a moment after it has ended.
_SILENCE = 0.3


def check_owed(evidence):
    return _Check(evidence).verdict()


class _Check:
    def __init__(self, evidence):
        self._jobs, self._pools, self._ticks = evidence.owed, evidence.pools, evidence.ticks
        self._copies = [copy for copy in evidence.copies if copy.job in self._jobs]
        self._verdict = Verdict(len(self._jobs) * len(self._ticks), evidence.faults)
        self._reach = {
            fault: self._ticks_around(fault)
            for fault in evidence.faults
            if fault.effect == "killed"
            or fault.forgets
            or (fault.effect and fault.span.seconds >= _SILENCE * evidence.lease)
        }
        self._by_job = self._grouped(lambda copy: copy.job)
        self._by_slot = self._grouped(lambda copy: (copy.job, copy.slot))

    def verdict(self):
        self._end_copies_without_a_mark()
        self._find_unfinished()
        self._find_doubled()
        self._find_lost()
        self._find_early()
        for copies in self._by_job.values():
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

    def _ticks_around(self, fault):
        """The offsets from the start of the fault's first tick to the end of its last."""
        ticks = self._ticks.values()
        later = [tick.first_byte for tick in ticks if tick.began > fault.span.ended + RECONNECTING]
        since = max(tick.first_byte for tick in ticks if tick.began <= fault.span.began)
        return since, min(later, default=math.inf)

    def _took_away(self, copy):
        return [
            fault
            for fault, (since, until) in self._reach.items()
            if (copy.parent == fault.pid if fault.pid else fault.server in (None, copy.server))
            and copy.start < until
            and copy.end >= since
        ]

    def _end_copies_without_a_mark(self):
        """SIGKILL ended them: with their parent, or from it at some time before the job's next copy."""
        kills = [fault for fault in self._reach if fault.effect == "killed"]
        for copies in self._by_job.values():
            for copy, next_start in zip(
                copies, [*(each.start for each in copies[1:]), math.inf], strict=True
            ):
                if copy.end is None:
                    copy.end = next_start
                    own = [
                        kill
                        for kill in kills
                        if kill.pid == copy.parent and copy.start < self._reach[kill][1]
                    ]
                    causes = own or self._took_away(copy)[::-1]
                    at = causes[0].span.first_byte if causes else 0
                    copy.end = max(copy.start, at if own else min(at, next_start))

    def _find_unfinished(self):
        for copy in (copy for copy in self._copies if not copy.finished):
            self._found("unfinished", copy.job, copy.slot, reversed(self._took_away(copy)))

    def _find_doubled(self):
        for (job, slot), copies in self._by_slot.items():
            for first, second in pairwise(copies):
                # A holder that was frozen just before its command began may be the second to make its mark.
                frozen = [fault for fault in self._took_away(second) if fault.effect == "frozen"]
                causes = [*reversed(self._took_away(first)), *frozen]
                self._found("doubled", job, slot, (f for f in causes if f.span.first_byte <= second.start))

    def _find_lost(self):
        forgetting = [fault for fault in self._reach if fault.forgets]
        for slot, tick in self._ticks.items():
            for job in self._jobs:
                if any(copy.finished for copy in self._by_slot.get((job, slot), [])):
                    self._verdict.ran += 1
                else:
                    causes = (fault for fault in forgetting if tick.began <= fault.span.ended + RECONNECTING)
                    self._found("lost", job, slot, causes)

    def _find_early(self):
        for copy in self._copies:
            needed = (
                self._by_slot.get((job, copy.slot), []) for job in self._jobs[copy.job].get("needs", [])
            )
            if not all(any(each.finished and each.end < copy.start for each in own) for own in needed):
                self._found("early", copy.job, copy.slot, [])

    def _find_too_many(self, what, copies, room):
        running = []
        for copy in copies:
            running = [*(earlier for earlier in running if earlier.end > copy.start), copy]
            if len(running) > room:
                causes = list(filter(None, (self._freed_its_place(each, copy.start) for each in running)))
                is_explained = len(running) - len(causes) <= room
                self._found(what, copy.job, copy.slot, causes if is_explained else [])

    def _freed_its_place(self, holder, moment):
        for fault in self._took_away(holder):
            is_meanwhile = fault.span.first_byte <= moment < self._reach[fault][1]
            if is_meanwhile and (fault.effect == "frozen" or fault.forgets):
                return fault
        return None
