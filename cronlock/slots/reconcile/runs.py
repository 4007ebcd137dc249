"""Runs of which the record has not heard in the usual way: those only in history, and those gone silent."""

from cronlock.records.run import Outcome, Run
from cronlock.slots.apply import apply_in_place
from cronlock.slots.events import WentSilent, found_in_history
from cronlock.slots.record import OpenRun, SilentRun, SlotRecord
from cronlock.slots.silent_runs import is_in_doubt
from cronlock.slots.snapshot import Snapshot
from cronlock.slots.states import RAN, SlotState, SlotStatus
from cronlock.slots.timetable import Timetable, range_of
from cronlock.slots.tracked import TrackedJob
from cronlock.slots.trouble import Trouble, death_of
from cronlock.slots.trouble_rules import add_trouble
from cronlock.text import duration

_MAY_STILL_RUN = "It may still be running, so a repair waits for its end. If that server is down, add --yes"


def adopt_from_history(tracked: TrackedJob, timetable: Timetable, snapshot: Snapshot) -> None:
    """Takes in what ran without this record: before it existed, or by a runner that never reached it."""
    record = tracked.record
    history = snapshot.history_of(tracked)
    for run in sorted(history.runs, key=lambda run: run.started_at):
        if _is_awaited(run, record):
            apply_in_place(record, found_in_history(tracked.id, timetable.job, run, is_old_news=False))
        elif _was_for_a_slot(run, timetable) and not _knows_what_ran(record, run.slot):
            if record.states.at(run.slot) is None:
                # The slots before it may have run in the same way, where history has dropped them.
                through = min(run.slot - 1, history.lacks_through)
                record.states.fill(record.owed_from, through, SlotState(SlotStatus.NOT_OWED))
            is_old_news = not record.first_seen or run.started_at < record.first_seen
            apply_in_place(record, found_in_history(tracked.id, timetable.job, run, is_old_news=is_old_news))


def _is_awaited(run: Run, record: SlotRecord) -> bool:
    """Whether the record knows that it began, and still lacks its result."""
    if record.open_run(run.run_id):
        return True
    return record.has_gone_silent(run.run_id) and run.seconds is not None


def _was_for_a_slot(run: Run, timetable: Timetable) -> bool:
    return run.has_begun and not run.is_extra and timetable.timing.has(run.slot)


def _knows_what_ran(record: SlotRecord, slot: int) -> bool:
    if record.has_status(slot, {SlotStatus.BEGUN}):
        return record.running(slot) is not None
    return record.has_status(slot, RAN)


def notice_silence(tracked: TrackedJob, snapshot: Snapshot) -> list[Run]:
    """A run whose heartbeat has ended has died. One that is alive may be slow."""
    lines = []
    for run in tracked.record.live_runs:
        if run.run_id not in snapshot.evidence.silent_runs:
            _notice_if_slow(tracked, run, snapshot.real_time)
        elif not snapshot.evidence.is_after_outage:
            lines.append(_declare_dead(tracked, run, snapshot))
    return lines


def _declare_dead(tracked: TrackedJob, run: OpenRun, snapshot: Snapshot) -> Run:
    # The line says "running": history shows it as dead too, and its own result may yet come and replace it.
    line = Run(
        tracked.name,
        run.slot,
        Outcome.RUNNING,
        run.trigger,
        run.server,
        run.run_id,
        started_at=run.started_at or run.slot,
        request=run.retry_id,
        params=run.params,
    )
    timetable = tracked.timetable
    slot_range = range_of(timetable.timing, run.slot) if timetable else (run.slot, run.slot)
    # Only its request has a start's id and parameters, so `tick/due_requests.py` tells of that.
    trouble = None if run.trigger == "start" else _death(tracked, run, line, snapshot)
    apply_in_place(tracked.record, WentSilent(tracked.id, slot_range, run.run_id, trouble))
    return line


def _death(tracked: TrackedJob, run: OpenRun, line: Run, snapshot: Snapshot) -> Trouble:
    trouble = death_of(line)._replace(is_extra=not run.counts_for_slot)
    if is_in_doubt(SilentRun.of(run)._replace(silent_since=snapshot.real_time), tracked.job, snapshot):
        return trouble._replace(reason=f"{trouble.reason}. {_MAY_STILL_RUN}")
    return trouble


def _notice_if_slow(tracked: TrackedJob, run: OpenRun, real_time: float) -> None:
    job = tracked.job
    if not job or not job.warn_after or run.is_slow or not run.started_at:
        return
    slow_at = run.started_at + job.warn_after
    if slow_at > real_time:
        return
    open_runs = tracked.record.open_runs
    open_runs[open_runs.index(run)] = run._replace(is_slow=True)
    slow = Trouble(
        "slow",
        run.slot,
        "is slow",
        f"it has run for more than {duration(job.warn_after)}",
        run.server,
        at=slow_at,
        only_there=not job.on_one_server,
        ticked_for=run.slot,
    )
    add_trouble(tracked.record, slow)
