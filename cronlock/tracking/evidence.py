"""Reads the evidence for `reconcile`: heartbeats and, where a record is unsure, history and claims."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from cronlock import migrations
from cronlock.backend.client import Backend, Update
from cronlock.calendar.timing import DAY
from cronlock.errors import BackendError, BackendUnavailable
from cronlock.records.claims import claim_key
from cronlock.records.history import RUNS, SKIPS, first_slot, read_heads, read_runs
from cronlock.records.holder import Holder
from cronlock.records.journal import Journal
from cronlock.records.leases import silent_among
from cronlock.records.pauses import Pause, read_pauses_past_and_present
from cronlock.records.run import Outcome, Run
from cronlock.records.servers import read_servers
from cronlock.slots.reconcile.missed import has_windows_to_close, slots_to_close
from cronlock.slots.record import SlotRecord
from cronlock.slots.snapshot import Evidence, HistoryEvidence, Moment, Snapshot
from cronlock.slots.states import SlotStatus
from cronlock.slots.timetable import GRACE, latest_slot
from cronlock.slots.tracked import TrackedJob
from cronlock.tracking.silence import ended_among, runs_without_result
from cronlock.tracking.slot_records import SlotRecords

_MOST_CLAIMS = 20
# A job that is due every second has 60 slots between two ticks, and more after an outage.
_MOST_CLAIMS_UNDER_A_MINUTE = 600

_History = dict[str, HistoryEvidence]


def with_evidence(records: SlotRecords, snapshot: Snapshot) -> Snapshot:
    backend = records.backend
    moment = snapshot.moment
    is_view = records.memory is None
    jobs = [snapshot.tracked[job_id] for job_id in snapshot.to_reconcile]
    is_after_outage = _remember_reading(records, snapshot)

    runs = runs_without_result(jobs)
    run_ids = [run.run_id for run in runs]
    silent = silent_among(backend, [*(busy.id for busy in snapshot.busy_ticks), *run_ids])
    ended = ended_among(records, [run for run in runs if run.run_id in silent])
    busy_ticks = [busy for busy in snapshot.busy_ticks if busy.id not in silent]

    closing = {each.id: each for each in jobs if _may_close_windows(each, moment, is_view)}
    unsure = [
        each for each in jobs if each.id in closing or _has_open_question(each, moment, silent, is_view)
    ]
    history = _read_history(backend, unsure, list(closing), moment, silent)
    history |= _with_old_starting_points(backend, unsure, history)
    pauses: list[Pause] = []
    servers = snapshot.servers
    found_running = [run for own in history.values() for run in own.runs if run.outcome == Outcome.RUNNING]
    if closing:
        pauses = read_pauses_past_and_present(backend)
        servers = servers or read_servers(backend)
        for job_id, run in _runs_from_claims(backend, list(closing.values()), history, moment):
            history[job_id] = history[job_id]._replace(runs=[*history[job_id].runs, run])
            if _must_have_heartbeat(run, moment):
                found_running.append(run)
    silent |= silent_among(backend, [run.run_id for run in found_running])

    evidence = Evidence(history, closing.keys(), pauses, silent, is_after_outage)
    evidence = evidence._replace(enabled_since=_enabled_since(records, snapshot), ended_runs=ended)
    return snapshot._replace(evidence=evidence, servers=servers, busy_ticks=busy_ticks)


def _enabled_since(records: SlotRecords, snapshot: Snapshot) -> Mapping[str, float]:
    """A view cannot tell. It shows the slots of a gap as owed, until a tick has decided."""
    return records.memory.enabled_since if records.memory else dict.fromkeys(snapshot.to_reconcile, 0)


def _remember_reading(records: SlotRecords, snapshot: Snapshot) -> bool:
    """Notes that the backend has answered, and with what. Returns whether it was down within a lease."""
    memory = records.memory
    if memory is None:
        return False
    memory.saw_backend(is_up=True)
    memory.saw({job_id: tracked.record.revision for job_id, tracked in snapshot.tracked.items()})
    return memory.saw_outage_within(snapshot.schedule.lease)


# Which records leave a question


def _may_close_windows(tracked: TrackedJob, moment: Moment, is_view: bool) -> bool:
    # A view starts a record that does not exist yet where its history begins.
    return has_windows_to_close(tracked, moment) or (is_view and not tracked.record.timing)


def _has_open_question(tracked: TrackedJob, moment: Moment, silent: set[str], is_view: bool) -> bool:
    if history_may_know_more(tracked, moment, is_view):
        return True
    return any(run.run_id in silent or run.is_from_history for run in tracked.record.open_runs)


def history_may_know_more(tracked: TrackedJob, moment: Moment, is_view: bool) -> bool:
    """Whether a slot that the record knows nothing of may have run all the same."""
    job = tracked.job
    if not tracked.timetable:
        return False
    if job and job.needed_by and (latest := latest_slot(job.timing, moment.now)):
        status = tracked.state_of(latest, moment.now).status
        if status in (SlotStatus.BEGUN, SlotStatus.UNKNOWN):
            return True
    if not tracked.record.timing:
        return is_view or (job is not None and job.has_only_plain_catch_up)
    return any(_unseen_slots(tracked, moment))


def _unseen_slots(tracked: TrackedJob, moment: Moment) -> Iterator[int]:
    """Those before this tick of which the record knows nothing, oldest first."""
    for first, last, state in tracked.open_ranges(moment.tick - 1):
        if tracked.timetable and state is None:
            yield from tracked.timetable.slots(first, last)


# History and claims


def _read_history(
    backend: Backend, jobs: list[TrackedJob], with_skips: list[str], moment: Moment, silent: set[str]
) -> _History:
    skip_heads = dict(zip(with_skips, read_heads(backend, SKIPS, with_skips), strict=True))
    run_heads = read_heads(backend, RUNS, [tracked.id for tracked in jobs])
    history = {}
    for tracked, run_head in zip(jobs, run_heads, strict=True):
        oldest = _oldest_in_question(tracked, moment, silent)
        skips = []
        tracked_since = None
        if skip_head := skip_heads.get(tracked.id):
            skips = _entries_from(backend, tracked.id, SKIPS, skip_head, oldest)
            tracked_since = _complete_since(run_head, skip_head)
        runs = _entries_from(backend, tracked.id, RUNS, run_head, oldest)
        history[tracked.id] = HistoryEvidence(runs, skips, _lacks_through(run_head, oldest), tracked_since)
    return history


def _oldest_in_question(tracked: TrackedJob, moment: Moment, silent: set[str]) -> int | None:
    """History must be read back to every open slot, or one that it may lack would be given up."""
    slots = [run.slot for run in tracked.record.open_runs if run.run_id in silent]
    slots += islice(slots_to_close(tracked, moment), _MOST_CLAIMS)
    slots += islice(_unseen_slots(tracked, moment), 1)
    return min(slots, default=None)


def _entries_from(backend: Backend, job_id: str, kind: str, head: Journal, oldest: int | None) -> list[Run]:
    """At least from that slot on."""
    by_id = {}
    if oldest and oldest <= head.dropped_through:
        by_id = {run.run_id: run for run in read_runs(backend, [job_id], [kind], slot=oldest)}
    # As the head has them: whether a run has died is for `reconcile` to say.
    by_id |= {run.run_id: run for run in head.entries()}
    return list(by_id.values())


def _complete_since(run_head: Journal, skip_head: Journal) -> int | None:
    """The slot from which the two heads have everything."""
    first = first_slot(run_head, skip_head)
    if not first:
        return None
    return max(first, run_head.dropped_through + 1, skip_head.dropped_through + 1)


def _lacks_through(head: Journal, oldest: int | None) -> int:
    if oldest is None:
        return head.dropped_through
    unread_through = max(oldest - 1, head.forgotten_through)
    return min(head.dropped_through, unread_through)


def _runs_from_claims(
    backend: Backend, jobs: list[TrackedJob], history: _History, moment: Moment
) -> Iterator[tuple[str, Run]]:
    """Each with its job's id. A runner that was killed at once has left nothing but its claim."""
    slots = [
        (each, slot) for each in jobs for slot in islice(slots_to_close(each, moment), _most_claims(each))
    ]
    values = backend.read(*(claim_key(backend, tracked.id, slot) for tracked, slot in slots))
    for (tracked, _), value in zip(slots, values, strict=True):
        if not value:
            continue
        holder = Holder.decoded(value)
        has_begun = not holder.record or holder.begun
        own = history[tracked.id]
        if has_begun and not _has_own_line(holder.run_id, own.runs, own.skips):
            yield tracked.id, Run.of_holder(tracked.name, holder)


def _must_have_heartbeat(run: Run, moment: Moment) -> bool:
    """A plain run's follows its claim by a moment, and the end of a gap closes slots that are just due."""
    return run.slot <= moment.closing_time - GRACE


def _most_claims(tracked: TrackedJob) -> int:
    if tracked.timetable and tracked.timetable.timing.under_a_minute:
        return _MOST_CLAIMS_UNDER_A_MINUTE
    return _MOST_CLAIMS


def _has_own_line(run_id: str, runs: Sequence[Run], skips: Sequence[Run]) -> bool:
    """A line for its death does not count: the server that wrote it may not have reached the record."""
    for run in runs:
        is_from_its_runner = run.pid or run.outcome not in (Outcome.RUNNING, Outcome.DIED)
        if run.run_id == run_id and is_from_its_runner:
            return True
    return any(skip.run_id == run_id for skip in skips)


def read_successes(backend: Backend, slots: Sequence[tuple[str, int]]) -> dict[tuple[str, int], Run]:
    """By the job's id and the slot, for a trial of slots so old that their claims may have expired."""
    successes: dict[tuple[str, int], Run] = {}
    try:
        heads = read_heads(backend, RUNS, [job_id for job_id, _ in slots])
        for (job_id, slot), head in zip(slots, heads, strict=True):
            for run in _entries_from(backend, job_id, RUNS, head, slot):
                if run.slot == slot and run.outcome == Outcome.SUCCEEDED:
                    successes.setdefault((job_id, slot), run)
    except BackendUnavailable:
        raise
    except BackendError:
        pass  # A user who may not use history has no success on record.
    return successes


# The starting point of a `catch_up` from before there were slot records


def _may_have_old_starting_point(tracked: TrackedJob, record: SlotRecord) -> bool:
    return not record.id and tracked.job is not None and tracked.job.has_only_plain_catch_up


def _with_old_starting_points(backend: Backend, jobs: list[TrackedJob], history: _History) -> _History:
    new = [tracked for tracked in jobs if _may_have_old_starting_point(tracked, tracked.record)]
    values = backend.read(*(backend.key(migrations.STARTING_POINT, tracked.id) for tracked in new))
    found = {}
    for tracked, value in zip(new, values, strict=True):
        timing = tracked.timetable.text if tracked.timetable else None
        found[tracked.id] = history[tracked.id]._replace(
            tracked_since=migrations.starting_point(value, timing)
        )
    return found


def use_up_old_starting_points(backend: Backend, snapshot: Snapshot) -> None:
    """If a slot record is ever forgotten, the old starting point must not make old slots owed again."""
    updates = []
    for job_id, history in snapshot.evidence.history.items():
        was_new = _may_have_old_starting_point(snapshot.tracked[job_id], snapshot.as_stored[job_id])
        if was_new and history.tracked_since:
            key = backend.key(migrations.STARTING_POINT, job_id)
            updates.append(Update(key, migrations.used_starting_point, 400 * DAY))
    backend.update(*updates)
