"""A run that holds slots up, and has lasted so long that it probably hangs. Nothing is killed for that."""

from cronlock.calendar.timing import HOUR
from cronlock.records.pauses import pause_of
from cronlock.schedule.job import Job
from cronlock.slots.candidates import runs_in_order
from cronlock.slots.record import OpenRun
from cronlock.slots.snapshot import Snapshot
from cronlock.slots.states import SlotStatus
from cronlock.slots.timetable import latest_slot
from cronlock.slots.tracked import TrackedJob
from cronlock.slots.trouble import Trouble
from cronlock.slots.trouble_rules import add_trouble
from cronlock.text import duration, iso, listed

_HOLDS_UP_FOR = HOUR
_TIMES_AS_LONG = 3
_MOST_NAMED = 3


def notice_stuck(tracked: TrackedJob, snapshot: Snapshot) -> None:
    """The oldest stuck run stands for all of its job."""
    record = tracked.record
    live = {run.run_id for run in record.live_runs}
    # Its death, or a result that an older release has written, takes the trouble's place.
    record.troubles = [each for each in record.troubles if not _is_stuck(each) or each.run_id in live]
    usual = snapshot.long_runs.longest_success.get(tracked.id)
    if usual is None:
        return
    for run in suspects(tracked, snapshot):
        has_outlasted = snapshot.real_time - run.started_at >= _TIMES_AS_LONG * usual
        if has_outlasted and (held_up := _held_up_by(run, tracked, snapshot)):
            add_trouble(record, _stuck(run, held_up, usual))
            return


def suspects(tracked: TrackedJob, snapshot: Snapshot) -> list[OpenRun]:
    """The runs that may be stuck, as far as the job's own record can tell."""
    job = tracked.job
    if not job or job.timeout or job.warn_after or any(map(_is_stuck, tracked.record.troubles)):
        return []
    old = [
        run for run in tracked.record.live_runs if 0 < run.started_at <= snapshot.real_time - _HOLDS_UP_FOR
    ]
    alive = [run for run in old if run.run_id not in snapshot.evidence.silent_runs]
    return [
        run for run in alive if _holds_own_slots_up(run, tracked, snapshot) or jobs_behind(run, job, snapshot)
    ]


def jobs_behind(run: OpenRun, job: Job, snapshot: Snapshot) -> list[tuple[Job, int]]:
    """The jobs to which the run's tick has yet to come, each with its latest slot by then."""
    behind = []
    for busy in snapshot.busy_ticks:
        began_with_run = busy.server == run.server and busy.tick <= run.started_at
        if busy.job != job.name or not began_with_run:
            continue
        for other in snapshot.schedule.jobs:
            is_later = other.position > job.position and runs_in_order(other)
            if is_later and other.is_for_host(run.server) and (slot := latest_slot(other.timing, busy.tick)):
                behind.append((other, slot))
    return behind


def _is_stuck(trouble: Trouble) -> bool:
    return trouble.event == "stuck" and not trouble.ending


def _held_up_by(run: OpenRun, tracked: TrackedJob, snapshot: Snapshot) -> list[str]:
    held_up = ["its own later slots"] if _holds_own_slots_up(run, tracked, snapshot) else []
    behind = jobs_behind(run, tracked.job, snapshot) if tracked.job else []
    names = list(dict.fromkeys(job.group or job.name for job, slot in behind if _waits(job, slot, snapshot)))
    if len(names) > _MOST_NAMED:
        names = [*names[:_MOST_NAMED], f"{len(names) - _MOST_NAMED:,} more"]
    return held_up + names


def _holds_own_slots_up(run: OpenRun, tracked: TrackedJob, snapshot: Snapshot) -> bool:
    job = tracked.job
    if not job or not job.enabled or not tracked.timetable or pause_of(snapshot.pauses, job):
        return False
    has_lease = job.without_overlapping > snapshot.real_time - run.started_at
    since_its_start = tracked.timetable.slots(
        int(run.started_at) + 1, int(snapshot.real_time - _HOLDS_UP_FOR)
    )
    return has_lease and any(since_its_start)


def _waits(job: Job, slot: int, snapshot: Snapshot) -> bool:
    """An idle server may have taken the slot meanwhile."""
    tracked = snapshot.long_runs.behind.get(job.id)
    if not tracked or not job.enabled or pause_of(snapshot.pauses, job):
        return False
    is_of_that_tick = snapshot.tick_still_to_come(job, slot) is not None
    if is_of_that_tick and not job.on_one_server:
        return bool(tracked.timetable and tracked.timetable.has(slot))
    current = tracked.state_of(slot, snapshot.now)
    if is_of_that_tick:
        return current.status in (SlotStatus.OWED, SlotStatus.WAITING, SlotStatus.UNKNOWN)
    return current.status == SlotStatus.OWED and current.owed_until is not None


def _stuck(run: OpenRun, held_up: list[str], usual: float) -> Trouble:
    reason = f"it has been running since {iso(run.started_at)}, and holds up {listed(held_up)}"
    if usual:
        reason += f". Its recent successes took at most {duration(usual)}"
    return Trouble("stuck", run.slot, "is stuck", reason, run.server, at=run.started_at, run_id=run.run_id)
