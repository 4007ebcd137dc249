"""For the plain jobs: counts slots run twice, slots lost and overlaps, and traces each to a fault.

A slot that did not run is skipped, not lost, if an earlier copy of its job ran during its tick.
Nothing but the following is excused.

Lost:
- A process was killed in the slot's tick, or its server was cut off for about 5 s. That costs background
  slots of that tick, but only one foreground slot, and after a kill only one that the victim had not passed.
- The victim may have held this job's lease, and the tick began before that lease could have run out. It may
  have if it ran the job in the fault's tick, or was interrupted as above.
- The store had been away from every server for about 5 s during the tick.
- The holder was frozen or cut off for a good part of a lease, and its lease had not yet run out.
Unfinished:
- Its parent was killed, or was frozen or cut off until the copy's deadline.
Overlapped:
- The store had just forgotten leases (faults.md, "The backend forgets").
Doubled:
- The store forgot writes during the slot's tick.
"""

from collections import Counter, defaultdict
from itertools import pairwise

from benchmarks.soak.evidence import LATE_EXPIRY, PATIENCE, RECONNECTING, Finding, Verdict, lane_of


def check(evidence):
    jobs = set(evidence.jobs)
    copies = [copy for copy in evidence.copies if copy.job in jobs]
    return _Check(
        evidence.jobs, evidence.lease, evidence.ticks, evidence.faults, copies, evidence.reach
    ).verdict()


def _takes_turns(job):
    return lane_of(job).endswith("foreground")


class _Check:
    def __init__(self, jobs, lease, ticks, faults, copies, reach):
        self._reach = reach
        self._places = {job: place for place, job in enumerate(jobs)}
        self._lease, self._ticks, self._faults, self._copies = lease, ticks, faults, copies
        self._by_job, self._by_slot = defaultdict(list), defaultdict(list)
        for copy in copies:
            self._by_job[copy.job].append(copy)
            self._by_slot[copy.slot].append(copy)
        self._verdict = Verdict(len(jobs) * len(ticks), faults)
        self._charged = Counter()

    def verdict(self):
        self._end_killed_copies()
        self._find_doubled()
        self._find_lost()
        self._find_overlapped()
        return self._verdict

    def _found(self, what, job, slot, cause):
        self._verdict.findings.append(Finding(what, job, slot, cause))

    def _charge(self, account, limit):
        self._charged[account] += 1
        return self._charged[account] <= limit

    def _end_killed_copies(self):
        for copy in (copy for copy in self._copies if copy.end is None):
            kill = next((fault for fault in reversed(self._reach) if self._ended(fault, copy)), None)
            copy.end = max(copy.start, kill.span.first_byte if kill else 0)
            if not kill:
                self._found("unfinished", copy.job, copy.slot, None)

    def _ended(self, fault, copy):
        """By killing its parent or by bringing its deadline about, unless it had vanished before."""
        later = (each for each in self._by_job[copy.job] if each.start > copy.start)
        return fault.hit(copy) and not any(each.start < fault.span.first_byte for each in later)

    def _find_doubled(self):
        for slot, tick in self._ticks.items():
            runs = Counter(copy.job for copy in self._by_slot[slot])
            self._verdict.ran += len(runs)
            during = [fault for fault in self._faults if tick.touches(fault.span.began, fault.span.ended)]
            for job in (job for job, times in runs.items() if times > 1):
                causes = (fault for fault in during if self._charge(fault, fault.forgets))
                self._found("doubled", job, slot, next(causes, None))

    def _find_lost(self):
        stranded = {fault: self._leases_held_by_victim(fault) for fault in self._faults}
        for slot, tick in self._ticks.items():
            ran = {copy.job for copy in self._by_slot[slot]}
            lingering = self._lease + LATE_EXPIRY
            recent = [f for f in self._faults if tick.touches(f.span.began, f.span.ended + lingering)]
            for job in (job for job in self._places if job not in ran):
                if any(blocks(copy, slot, tick) for copy in self._by_job[job]):
                    self._verdict.held_back.add((job, slot))
                    continue
                blocking = [f for f in recent if job in stranded[f] and self._leases_linger(f, tick)]
                interrupting = [fault for fault in recent if self._interrupts(fault, job, slot)]
                if blocking:
                    self._verdict.behind_dead_lease.add((job, slot))
                for fault in interrupting:
                    stranded[fault].add(job)
                affordable = (fault for fault in interrupting if self._can_afford(fault, job, slot))
                self._found("lost", job, slot, blocking[-1] if blocking else next(affordable, None))

    def _leases_linger(self, fault, tick):
        # Nobody renews a lease in a store that is out of reach. A failover's span begins before that.
        last_renewal = fault.span.ended if fault.forgets else fault.span.began
        return fault.span.began < tick.began <= last_renewal + self._lease + LATE_EXPIRY

    def _leases_held_by_victim(self, fault):
        if not (fault in self._reach or fault.exhausts_patience):
            return set()
        since = max(tick.first_byte for tick in self._ticks.values() if tick.began <= fault.span.began)
        # A foreground job's lease is released beside the jobs that follow it, so it too may still be held.
        return {copy.job for copy in self._copies if copy.end >= since and fault.hit(copy)}

    def _interrupts(self, fault, job, slot):
        tick = self._ticks[slot]
        if fault.effect == "killed":
            reached = [self._places[copy.job] for copy in self._by_slot[slot] if copy.parent == fault.pid]
            passed = _takes_turns(job) and max(reached, default=-1) > self._places[job]
            in_tick = tick.touches(fault.span.began, fault.span.began)
            return in_tick and fault.lane == lane_of(job) and not passed
        given_up_at = fault.span.began + PATIENCE
        return fault.exhausts_patience and tick.touches(given_up_at, fault.span.ended + RECONNECTING)

    def _can_afford(self, fault, job, slot):
        has_one_victim = fault.pid or fault.server
        return not (has_one_victim and _takes_turns(job)) or self._charge((fault, slot, lane_of(job)), 1)

    def _find_overlapped(self):
        for job, copies in self._by_job.items():
            running = []
            for previous, copy in pairwise(copies):
                running = [earlier for earlier in [*running, previous] if earlier.end > copy.start]
                if running or copy.met_another:
                    holder = running[0] if running else previous
                    causes = (fault for fault in self._faults if self._frees_lease(fault, holder, copy))
                    self._found("overlapped", job, copy.slot, next(causes, None))

    def _frees_lease(self, fault, holder, newcomer):
        until_renewed = fault.span.ended + self._lease / 4 + RECONNECTING
        is_meanwhile = self._ticks[newcomer.slot].touches(fault.span.began, until_renewed)
        return fault.forgets and fault.hit(holder) and is_meanwhile


def blocks(copy, slot, tick):
    return copy.slot < slot and copy.start < tick.last_byte and copy.end >= tick.first_byte
