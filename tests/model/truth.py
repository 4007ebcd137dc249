"""What the contract makes of all that the simulation saw. Nothing here asks cronlock."""

import math
from collections import defaultdict
from itertools import pairwise

from tests.model.fleet import MOMENT, TIME_TO_RELOAD
from tests.model.jobs import DAY, GRACE, LEASE, LEFT_AFTER, MINUTE, NOON, clock, group_of


def require(holds, promise, job, slot=None, detail=""):
    if not holds:
        where = f"{job} for {clock(slot)}" if slot else job
        raise AssertionError(f"{promise}: {where}{f': {detail}' if detail else ''}")


class Truth:
    def __init__(self, fleet):
        self.fleet, self.now = fleet, fleet.simulation.now
        # By how much two servers may disagree on when something happened.
        self.margin = fleet.skew + MOMENT
        self._commands = defaultdict(list)
        for command in fleet.commands:
            self._commands[command.job, command.slot].append(command)
        # Each version of the schedule, with the times between which somebody went by it.
        self._files = [
            (file, since, until + _time_to_follow(server))
            for server in fleet.servers
            for (since, file), (until, _) in pairwise([*server.files, (math.inf, None)])
        ]
        self._files += [
            (each.file, each.started_at, each.ended_at if each.server.kind != "work" else _last_absence(each))
            for each in fleet.processes
            if each.server in fleet.servers and each.file is not each.server.file
        ]
        self.names = list(dict.fromkeys(name for file, _, _ in self._files for name in file.jobs))
        self.sound_ticks = [tick for tick in fleet.ticks if self._is_sound(tick)]
        absences = (
            min(until, since + LEASE) if until == math.inf else until
            for each in fleet.processes
            for since, until in each.absences
        )
        self.all_is_well_from = max([fleet.trouble_ends, *absences]) + LEASE

    def commands(self, name, slot):
        return self._commands.get((name, slot), [])

    def claims(self, name, slot):
        return self.fleet.claims.get((name, slot), [])

    def files(self, first, last=math.inf):
        return {file for file, since, until in self._files if since <= last and first <= until}

    def versions(self, name, first, last=math.inf):
        """None for a file that lacks the job, unless that takes nothing from it."""
        versions = {file.jobs.get(name) for file in self.files(first, last)}
        return versions - {None} if self._is_kept(name) else versions

    def versions_for(self, name, slot):
        """faults.md: "Until a tick has checked the job under the new file, the old one counts"."""
        ticks = (tick for tick in self.sound_ticks if name in tick.file.jobs)
        checked_at = max((tick.at for tick in ticks if tick.at < slot - self.margin), default=0)
        return self.versions(name, min(checked_at, slot - MINUTE) - self.margin)

    def _is_kept(self, name):
        """The server that stays has had the job all along, and can know that. So it has never left.

        faults.md: "A new container knows that only once both files have ticked in turn".
        """
        servers = self.fleet.servers
        has_container_with_it = any(each.is_container and name in each.file.jobs for each in servers)
        return not has_container_with_it and all(name in file.jobs for _, file in servers[0].files)

    def slots(self, name):
        """All that any version has had since noon."""
        jobs = filter(None, self.versions(name, 0))
        return sorted({slot for job in jobs for slot in job.slots(NOON, self.now) if job.enabled})

    def is_due(self, name, slot):
        """It must run, be held back or be told. "Changing the schedule" in faults.md has the exceptions."""
        if any(tick.minute == slot and _has(tick.file, name, slot) for tick in self.sound_ticks):
            return True
        return self._was_known_before(name, slot) and self._is_outside_long_gaps(name, slot)

    def _was_known_before(self, name, slot):
        """ "A new job: nothing from the past is owed", and "A new timing: no other becomes owed"."""
        other_timings = [
            until
            for file, since, until in self._files
            if since <= slot + MINUTE + self.margin and _has_other_timing(file, name, slot)
        ]
        is_new = any(name not in server.files[0][1].jobs for server in self.fleet.servers)
        if not other_timings and not is_new:
            return True
        after = max(other_timings, default=0) + self.margin
        ticks = (tick for tick in self.sound_ticks if tick.process.server.kind == "cron")
        return any(after < tick.at < slot - self.margin and _has(tick.file, name, slot) for tick in ticks)

    def _is_outside_long_gaps(self, name, slot):
        """ "A longer gap owes nothing." A short one ends with the next tick that has the job."""
        began = [
            since
            for file, since, until in self._files
            if since <= slot + MINUTE + self.margin and not _is_enabled(file, name)
        ]
        if not began:
            return True
        ends_by = max(min(began), self.fleet.first_tick) + LEFT_AFTER - MINUTE - self.margin
        ticks = (tick for tick in self.sound_ticks if _has(tick.file, name, slot))
        return any(slot + self.margin < tick.at < ends_by for tick in ticks)

    def is_surely_not_due(self, name, slot):
        """No server's schedule had it, and a tick had shown that."""
        until = slot + MINUTE + self.margin
        having = [end for file, since, end in self._files if since <= until and _has(file, name, slot)]
        return any(
            max(having, default=0) + MINUTE + self.margin < tick.at < slot for tick in self.sound_ticks
        )

    def may_be_in_short_gap(self, name, slot):
        """faults.md: "The slots of a gap of under ten minutes are missed", by the tick that ends it."""
        left_at = min(
            (since for file, since, _ in self._files if not _is_enabled(file, name)), default=math.inf
        )
        is_had_later = any(until > slot and _has(file, name, slot) for file, _, until in self._files)
        return left_at <= slot + MINUTE + self.margin and is_had_later

    def has_stayed(self, name, slot):
        return all(job and job.has(slot) for job in self.versions(name, slot))

    def was_disabled_since(self, name, slot):
        return any(job and not job.enabled for job in self.versions(name, slot))

    def closed_by(self, name, slot):
        """By then it has ended, unless it runs."""
        ends = [slot + self._wait_for_turn(name, slot)]
        for file in self.files(slot - MINUTE):
            if (job := file.jobs.get(name)) and job.has(slot):
                ends.append(slot + job.jitter + GRACE)
                if file.can_be_owed(job):
                    outlasts = job.within and (job.all_slots or job.needs or job.reruns)
                    ends.append((slot + job.within if outlasts else job.surely_owed_until(slot)) + GRACE)
        if not any(_has(file, name, slot) for file in self.files(self.now)):
            del ends[1:]
        if not self.has_stayed(name, slot):
            last_edit = max(server.files[-1][0] for server in self.fleet.servers)
            ends.append(max(last_edit, self.all_is_well_from) + MINUTE + LEFT_AFTER)
        if any(
            each.job == name and each.trigger in ("backfill", "retry", "start")
            for each in self.fleet.commands
        ):
            ends.append(slot + DAY * self.may_have_overlapped(name, slot))
        return max(ends) + self.margin

    def may_be_paused(self, name, first, last):
        return any(
            each.since - self.margin <= last and first <= self._latest_end_of(each) + self.margin
            for each in self._pauses(name)
        )

    def _latest_end_of(self, pause):
        """faults.md: "if the backend loses a `resume` that no server has seen, the job is paused again"."""
        for lost in self.fleet.data_lost_at:
            ticks = (each for each in self.sound_ticks if pause.until < each.at < lost - 1)
            if pause.until < lost and not any(map(_keeps_pauses, ticks)):
                return math.inf
        return pause.until

    def is_surely_paused(self, name, first, last, server=None):
        return any(
            each.since + self.margin < first and last < each.until - self.margin
            for each in self._pauses(name, server)
            if not any(
                each.since - 5 * MINUTE < lost < last + self.margin for lost in self.fleet.data_lost_at
            )
        )

    def may_have_overlapped(self, name, slot):
        """Another copy ran, or may have left its lease behind, when somebody went for this slot."""
        claims = self.claims(name, slot)
        others = [
            claim
            for (job, its), own in self.fleet.claims.items()
            if job == name and its != slot
            for claim in own
        ]
        for at in [claim.at for claim in claims] or [
            tick.at for tick in self.fleet.ticks if tick.minute == slot
        ]:
            copies = (each for each in self.fleet.commands if each.job == name and each.slot != slot)
            if any(each.began_at - 1 < at < each.ends_at + MOMENT for each in copies):
                return True
            if any(
                each.at < at + 1 and each.process.was_absent(at - LEASE - MOMENT, at + 1) for each in others
            ):
                return True
            if any(abs(each.at - at) < 1 for each in others):
                return True
        return bool(others) and any(claim.was_disturbed for claim in claims)

    def may_have_died(self, name, slot):
        """Nobody can tell whether a runner that vanished after its claim had started the command."""
        return any(claim.may_have_seemed_dead for claim in self.claims(name, slot)) or any(
            each.may_have_seemed_dead or each.result_may_be_gone or each.may_seem_cut_short
            for each in self.commands(name, slot)
        )

    def may_be_forgotten(self, slot, by=math.inf):
        """faults.md: "The backend forgets", and "Restoring a backup". Only a loss before `by` counts."""
        return any(
            lost < by and slot < self._remembers_from(lost) and not self._had_succeeded(slot, copied_at)
            for lost, copied_at in self.fleet.data_lost_at.items()
        )

    def _remembers_from(self, lost):
        """faults.md: "Until the next tick, no slot is owed or missed"."""
        has_forgotten_all = not self.fleet.data_lost_at[lost]
        later = (tick.minute for tick in self.fleet.ticks if tick.at > lost and has_forgotten_all)
        return max(lost + MINUTE + self.margin, min(later, default=0))

    def may_seem_unfinished(self, slot, by):
        """faults.md: "What the copy has as open" is missed, and a forgotten present slot may be."""
        slowest = min(server.clock_ahead for server in self.fleet.servers)
        losses = ((lost, copied_at) for lost, copied_at in self.fleet.data_lost_at.items() if lost < by)
        is_reopened = any(copied_at or slot > lost + slowest - MINUTE for lost, copied_at in losses)
        return is_reopened and self.may_be_forgotten(slot, by)

    def has_lost_data(self, by):
        """faults.md, "The backend forgets": that is told, and history and incidents are gone."""
        return any(lost < by for lost in self.fleet.data_lost_at)

    def _had_succeeded(self, slot, by):
        successes = [self.success(name, slot) for name in self.names if self.fleet.job(name).has(slot)]
        return bool(successes) and all(each and each.ends_at + MOMENT < by for each in successes)

    def is_behind(self, process):
        return any(process.clock_ahead < server.clock_ahead for server in self.fleet.servers)

    def marked_at(self, name, slot):
        """When `mark-done` made it count as a success, or infinity."""
        own = (each for each in self.fleet.markings if each[:2] == (name, slot) and each.has_marked)
        return min((each.process.started_at for each in own), default=math.inf)

    def is_marked(self, name, slot):
        return self.marked_at(name, slot) <= self.now

    def success(self, name, slot):
        """The command that made it good, unless its result went with its runner."""
        last = self.commands(name, slot)[-1:]
        return next((each for each in last if each.has_succeeded and not each.result_may_be_gone), None)

    def known_at(self, command):
        """By then its result has reached the backend, from its runner or from its server's next tick."""
        if not command.was_out_of_touch:
            return command.ends_at + MOMENT
        back_at = command.process.back_at(command.ends_at)
        if back_at < command.ends_at + LEASE - MOMENT and self.fleet.job(command.job).on_one_server:
            return back_at + MOMENT
        return max(command.ends_at, self.all_is_well_from) + self.fleet.scenario.ticks_every + MOMENT

    def _pauses(self, name, server=None):
        targets = [(None, None), (name, None), (group_of(name), None), (None, server)]
        return [each for each in self.fleet.pauses if each[:2] in targets]

    def _wait_for_turn(self, name, slot):
        ticks = (tick for tick in self.fleet.ticks if tick.minute == slot)
        return max((self._busy_until(tick) - slot for tick in ticks), default=0) + LEASE

    def _busy_until(self, tick):
        if tick.process.server.kind != "work":
            return min(tick.process.ended_at, self.now)
        own = (
            each for each in self.fleet.commands if each.process is tick.process and each.slot <= tick.minute
        )
        return max([tick.at, *(each.ends_at for each in own)])

    def _is_sound(self, tick):
        """Nothing kept it from doing all of its work."""
        process, until = tick.process, self._busy_until(tick) + MINUTE
        edits = (since for since, _ in process.server.files)
        return (
            process.server.kind != "claims only"
            and tick.at + MOMENT < self.now
            and not process.was_disturbed(tick.at - LEASE, until)
            and not any(
                tick.at - _time_to_follow(process.server) < since < until
                for since in edits
                if since > self.fleet.trouble_begins
            )
            and not any(
                each.server == process.disk.name and each.since < until and tick.at - self.margin < each.until
                for each in self.fleet.pauses
            )
        )


def _keeps_pauses(tick):
    """faults.md: a server keeps them "from each tick in which it has a job due"."""
    return tick.has_job_due and not tick.process.server.is_container


def _time_to_follow(server):
    return TIME_TO_RELOAD if server.kind == "work" else MOMENT


def _has(file, name, slot):
    return name in file.jobs and file.jobs[name].has(slot)


def _is_enabled(file, name):
    return name in file.jobs and file.jobs[name].enabled


def _has_other_timing(file, name, slot):
    return _is_enabled(file, name) and not _has(file, name, slot)


def _last_absence(process):
    """`work` follows its file, unless it is frozen."""
    return max((until + TIME_TO_RELOAD for _, until in process.absences if until < math.inf), default=0)
