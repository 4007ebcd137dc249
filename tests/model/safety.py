"""What must hold whenever a command begins."""

import math

from tests.model.fleet import MOMENT
from tests.model.jobs import LEASE, MINUTE
from tests.model.truth import Truth, require

_BY_HAND = ("backfill", "retry")


def check_commands(truth: Truth):
    commands = truth.fleet.commands
    for number, command in enumerate(commands):
        job, earlier = truth.fleet.job(command.job), commands[:number]
        _never_more_holders_than_places(truth, job, command, earlier)
        _never_while_paused(truth, job, command)
        _never_twice(truth, job, command, earlier)
        require(
            command.began_at + command.process.clock_ahead >= command.slot,
            "only when due",
            job.name,
            command.slot,
        )
        if not any(each[:3] == ("start", job.name, command.slot) for each in truth.fleet.requests):
            _never_before_its_needs(truth, job, command, earlier)
            _only_when_due(truth, job, command)


def _never_twice(truth, job, command, earlier):
    copies = [
        other
        for other in truth.commands(job.name, command.slot)
        if other in earlier and not _may_be_forgotten(truth, other, command)
        if job.on_one_server or other.process.disk.name == command.process.disk.name
    ]
    alive = [each for each in copies if not _may_be_followed(truth, each, command)] + [command]
    triggers = [each.trigger for each in [*copies, command]]
    reruns, by_hand = triggers.count("rerun"), sum(map(triggers.count, _BY_HAND))
    holds = len(alive) <= 1 and (by_hand or reruns <= job.reruns) and len(triggers) - reruns - by_hand <= 1
    if "start" in triggers:  # Run again, it has the same trigger.
        holds = len(alive) <= 1 and len(triggers) <= 1 + job.reruns
    retries = sum(each.command == "retry" and each.slot <= command.slot for each in truth.fleet.requests)
    require(holds and triggers.count("retry") <= retries, "never twice", job.name, command.slot)


def _may_be_followed(truth, first, second):
    """faults.md: "Only `retries`, `rerun_if_died` or a person's command begins it again." """
    if first.may_seem_cut_short or first.result_may_be_gone:
        return True
    is_repair = second.trigger in _BY_HAND or (second.trigger == "rerun" and _has_repair_died(truth, first))
    if first.status and first.ends_at < second.began_at and is_repair:
        return True
    was_held_up = second.process.was_silent(second.began_at - LEASE, second.began_at)
    # faults.md, "A server's clock is off": one that was frozen may wake after the next has taken over.
    if was_held_up and first.process.clock_ahead != second.process.clock_ahead:
        return True
    return first.may_have_seemed_dead and (was_held_up or second.began_at < truth.known_at(first))


def _has_repair_died(truth, failed):
    """A person's run after this failure, which `rerun_if_died` begins again like any other."""
    name, slot = failed.job, failed.slot
    repairs = (each for each in truth.commands(name, slot) if each.trigger in _BY_HAND)
    if any(each.may_seem_cut_short or each.was_out_of_touch for each in repairs):
        return True
    asked_at = [each.typed_at for each in truth.fleet.requests if each.command == "retry"]
    earliest = max(min(asked_at, default=math.inf), failed.ends_at)
    return any(each.at > earliest and each.was_disturbed for each in truth.claims(name, slot))


def _may_be_forgotten(truth, first, second):
    """A store that loses data may repeat the slot that is the present one on the slowest clock."""
    slowest = min(server.clock_ahead for server in truth.fleet.servers)
    return any(
        first.slot >= (lost_at + slowest) // MINUTE * MINUTE and first.began_at - LEASE < lost_at
        for lost_at in truth.fleet.data_lost_at
    )


def _never_before_its_needs(truth, job, command, earlier):
    def is_met(need, other, slot):
        runs = [each for each in truth.commands(other.name, slot) if each in earlier]
        # faults.md: "A server that is behind may still begin a slot" that is "older than its job or item".
        is_new_item = other.items and any(
            other.name not in file.jobs for file in truth.files(slot - truth.margin, slot)
        )
        if is_new_item and truth.fleet.skew:
            return True
        if need.any_outcome:
            later = (each for each in truth.commands(other.name, slot) if each.ends_at > command.began_at)
            # A slot that is paused has ended, although it may yet be caught up.
            was_paused = truth.may_be_paused(other.name, slot, command.began_at)
            # faults.md: "A job that needs it with `outcome: any` goes by that `died`".
            claims = (each for each in truth.claims(other.name, slot) if each.at < command.began_at)
            return any(each.may_have_seemed_dead for each in claims) or all(
                each.trigger in _BY_HAND
                or each.was_out_of_touch
                or (was_paused and each.began_at > command.began_at - LEASE)
                for each in later
            )
        is_excused = (other.items or need.all_slots) and not truth.is_due(other.name, slot)
        is_new = need.all_slots and slot < truth.fleet.first_tick
        return (
            is_excused
            or is_new
            or truth.marked_at(other.name, slot) <= command.began_at
            or any(each.has_succeeded and each.ends_at <= command.began_at for each in runs)
        )

    files = (
        file for file in truth.files(command.process.started_at, command.began_at) if job.name in file.jobs
    )
    is_free = (
        all(is_met(*each) for each in file.needs_of(file.jobs[job.name], command.slot)) for file in files
    )
    require(any(is_free), "never before its needs", job.name, command.slot)


def _never_more_holders_than_places(truth, job, command, earlier):
    """A job's lease is a pool of one."""
    running = [other for other in earlier if other.ends_at > command.began_at]
    promise = "never more holders than places"
    if job.has_lease:
        copies = [other for other in running if other.job == job.name]
        require(all(_may_overlap(truth, other, command) for other in copies), promise, job.name, command.slot)
    if job.pool:
        places = command.process.file.places
        holders = [other for other in running if truth.fleet.job(other.job).pool == job.pool]
        certain = [other for other in holders if not _may_have_lost_its_place(truth, other, command)]
        require(len(certain) < places, promise, job.name, command.slot)


def _may_overlap(truth, first, second):
    """By faults.md: "The backend forgets", "A server's clock is off" and the servers of another release."""
    if "claims only" in (first.process.server.kind, second.process.server.kind):
        return _was_out_of_touch(first, second) or _was_out_of_touch(second, second)
    if first.process.disk.name == second.process.disk.name:
        return False
    clocks_differ = first.process.clock_ahead != second.process.clock_ahead
    return _was_forgotten(truth, first, second) or (clocks_differ and _was_out_of_touch(first, second))


def _may_have_lost_its_place(truth, holder, newcomer):
    """By faults.md: "The backend forgets", and "In a larger pool, a job that has lost its place goes on"."""
    was_larger = any(file.places > 1 for file in truth.files(holder.process.started_at, newcomer.began_at))
    was_away = _was_out_of_touch(holder, newcomer) or _was_out_of_touch(newcomer, newcomer)
    return _was_forgotten(truth, holder, newcomer) or (was_larger and was_away)


def _was_out_of_touch(command, until):
    return command.process.was_absent(command.began_at - LEASE, until.began_at)


def _was_forgotten(truth, first, second):
    return any(first.began_at - MOMENT < lost < second.began_at for lost in truth.fleet.data_lost_at)


def _never_while_paused(truth, job, command):
    at, process = command.began_at, command.process
    is_paused = truth.is_surely_paused(job.name, at, at, process.disk.name)
    # docs/reference/faults.md, Pauses: "A server cannot know of a change that it has not seen".
    may_not_know = command.was_out_of_touch and not _has_seen_the_pause(truth, job, process, at)
    require(not is_paused or may_not_know, "never while paused", job.name, command.slot)


def _has_seen_the_pause(truth, job, process, at):
    """An earlier tick with the same state folder had the job due under it, and reached the backend."""
    return any(
        tick.process.disk is process.disk
        and tick.process.server.kind == "cron"
        and tick.process.ended_at < process.started_at
        and not tick.process.absences
        and job.name in tick.file.jobs
        and tick.file.jobs[job.name].has(tick.minute)
        and truth.is_surely_paused(job.name, tick.at, at, process.disk.name)
        for tick in truth.sound_ticks
    )


def _only_when_due(truth, job, command):
    """After a gap, a plain `catch_up` runs its latest slot."""
    was_gone = any(not each or not each.enabled for each in truth.versions(job.name, 0))
    is_excused = command.trigger in _BY_HAND or (was_gone and job.within and not job.all_slots)
    is_due = not truth.is_surely_not_due(job.name, command.slot)
    require(is_due or is_excused, "only when due", job.name, command.slot)
