"""What must hold whatever the faults were. Each failure's message starts with the promise that was broken."""

import tempfile
from functools import partial

from cronlock.tick.owed import window_end

from cronlock.records.history import OWED, RUNS, SKIPS
from cronlock.records.journal import Journal
from cronlock.text import iso
from cronlock.tick.plan import tick_of
from tests.model.fleet import NOON, Fleet


def play(scenario, seed):
    """Returns the fleet, or raises `AssertionError` with the whole story as a note."""
    with tempfile.TemporaryDirectory() as folder:
        fleet = Fleet(scenario, seed, folder)
        fleet.before_command = partial(_check_soon, fleet)
        try:
            fleet.run()
            _all_come_to_rest(fleet)
            if not fleet.data_lost_at:
                _in_the_end_once(fleet)
        except AssertionError as error:
            error.add_note("\n".join([f"seed {seed}; seconds from noon, process, event:", *fleet.story]))
            raise
    return fleet


def _check_soon(fleet, command):
    """Outside the tick's own thread, which would catch the failure."""
    earlier, job = list(fleet.commands), fleet.schedule.find(command.job)
    for check in (_never_twice, _never_before_its_needs, _never_more_holders_than_places):
        fleet.simulation.at(fleet.simulation.now, partial(check, fleet, job, command, earlier))


def _require(holds, promise, job, slot):
    if not holds:
        raise AssertionError(f"{promise}: {job.name} for {iso(slot)}")


def _never_twice(fleet, job, command, earlier):
    copies = [
        other
        for other in earlier
        if (other.job, other.slot) == (job.name, command.slot) and not _may_be_forgotten(fleet, other)
    ]
    copies.append(command)
    # One that was frozen just before its command may wake after the one that took over from it.
    alive = [
        copy for copy in copies if not copy.process.was_out_of_touch and not copy.process.shutdown.signal
    ]
    triggers = [copy.trigger for copy in copies]
    reruns, backfills = triggers.count("rerun"), triggers.count("backfill")
    holds = len(alive) <= 1 and reruns <= job.rerun_if_died and len(copies) - reruns - backfills <= 1
    _require(holds, "never twice", job, command.slot)


def _may_be_forgotten(fleet, command):
    """A store that loses data may repeat the slot that is the present one on the slowest clock."""
    slowest = min(server.clock_ahead for server in fleet.servers)
    return any(command.slot >= tick_of(lost_at + slowest) for lost_at in fleet.data_lost_at)


def _never_before_its_needs(fleet, job, command, earlier):
    for name in job.needs:
        [slot] = fleet.schedule.find(name).timing.latest(command.slot)
        is_met = any((other.job, other.slot) == (name, slot) and other.has_succeeded for other in earlier)
        _require(is_met, "never before its needs", job, command.slot)


def _never_more_holders_than_places(fleet, job, command, earlier):
    """A job's lease is a pool of one. Whoever was out of touch may have lost its place without knowing."""
    holders = [
        fleet.schedule.find(other.job)
        for other in [*earlier, command]
        if other.is_running and not other.process.was_out_of_touch and not fleet.data_lost_at
    ]
    promise = "never more holders than places"
    if job.without_overlapping:
        _require(holders.count(job) <= 1, promise, job, command.slot)
    if job.pool:
        in_pool = sum(holder.pool == job.pool for holder in holders)
        _require(in_pool <= fleet.schedule.pools[job.pool].size, promise, job, command.slot)


def _all_come_to_rest(fleet):
    if busy := [process.server.name for process in fleet.processes if not process.has_ended]:
        raise AssertionError(f"all come to rest: a process on {busy[0]} never ended")


def _in_the_end_once(fleet):
    # A slot that gets its turn only because the other jobs are no longer due has been starved.
    in_time = [command for command in fleet.commands if command.began_at < fleet.end]
    for job in fleet.schedule.jobs:
        record = fleet.record_of(job.name)
        head_and_pages = [[], *([str(number)] for number in range(126))]
        journals = (
            Journal(fleet.value_of(kind, job.name, *page))
            for kind in (RUNS, SKIPS, OWED)
            for page in head_and_pages
        )
        explained = {run.slot for journal in journals for run in journal.entries()}
        for slot in job.timing.slots(NOON, fleet.trouble_ends):
            commands = [each for each in in_time if (each.job, each.slot) == (job.name, slot)]
            if _is_beyond_help(fleet, job, slot):
                continue
            if window_end(job, slot, outlives_newer=False) < fleet.end:
                _require(commands or slot in explained, "no silent skip", job, slot)
            elif job.rerun_if_died:
                _require(any(each.status != 143 for each in commands), "in the end, once", job, slot)
            else:
                _require(commands, "in the end, once", job, slot)
            if any(each.has_succeeded and not _may_lose_its_result(each.process) for each in commands):
                _require(slot in record.succeeded or not job.keeps_slots, "no result is lost", job, slot)
    for name, slot in fleet.scenario.backfilled:
        has_run = any((each.job, each.slot) == (name, slot) for each in in_time)
        _require(has_run, "in the end, once", fleet.schedule.find(name), slot)


def _may_lose_its_result(process):
    return process.has_crashed or process.is_last_release


def _is_beyond_help(fleet, job, slot):
    if not job.keeps_slots:
        return True
    needed = [(name, fleet.schedule.find(name).timing.latest(slot)[0]) for name in job.needs]
    if any(its_slot not in fleet.record_of(name).succeeded for name, its_slot in needed):
        return True
    announcers = fleet.announcers[job.name, slot]
    if job.rerun_if_died:
        troubled = [each for each in announcers if each.was_out_of_touch or each.shutdown.signal]
        return len(troubled) > job.rerun_if_died
    # Nobody can tell whether a server that died just after it said "begun" had started the command.
    return any(map(_may_lose_its_result, announcers))
