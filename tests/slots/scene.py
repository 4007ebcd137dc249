"""Builds what the rules in `cronlock.slots` are given, with no process, store or clock.

Times are spelt "12:05" or "12:05:30", on one Monday in UTC. The job under test is "job", and is due hourly.
"""

import json

from cronlock.errors import BackendUnavailable
from cronlock.records.busy_ticks import BusyTick
from cronlock.records.holder import Holder
from cronlock.records.pauses import Pause
from cronlock.records.pools import PoolState, Waiter
from cronlock.records.renames import Rename
from cronlock.records.run import Run
from cronlock.schedule.load import parse_schedule
from cronlock.slots.apply import apply
from cronlock.slots.events import Began, Ended, HeldBack
from cronlock.slots.local import Local
from cronlock.slots.reconcile import reconcile_all
from cronlock.slots.record import SlotRecord
from cronlock.slots.snapshot import Evidence, FormerJob, HistoryEvidence, Moment, Snapshot
from cronlock.slots.states import PENDING, Mark, SlotState
from cronlock.slots.timetable import range_of, tick_of, timetable_from, timetable_of
from cronlock.slots.tracked import TrackedJob
from cronlock.slots.trouble import Trouble

MIDNIGHT = 1772409600
ALL = {"catch_up": {"within": "1d", "slots": "all"}}


def at(time):
    hours, minutes, *seconds = map(int, time.split(":"))
    return MIDNIGHT + 3600 * hours + 60 * minutes + sum(seconds)


def clock(instant):
    hours, minutes = divmod((instant - MIDNIGHT) // 60, 60)
    return f"{hours}:{minutes:02}"


def schedule_of(keys):
    """With "job", unless its keys are None, after a job "first" that it may need."""
    jobs = [{"name": "first"}]
    if keys is not None:
        jobs.append({"name": "job", **keys})
    defaults = {"command": "true", "cron": "0 * * * *", "on_one_server": True}
    document = {"backend": "local", "timezone": "UTC", "pools": {"db": 1}, "alerts": [{"command": "true"}]}
    data = json.dumps(document | {"defaults": defaults, "jobs": jobs}).encode()
    schedule = parse_schedule("/schedule.yaml", data)
    assert not schedule.problems, schedule.problems
    return schedule


class Scene:
    """A fleet that first saw its jobs at 9:30. Each method adds a fact, and returns the scene."""

    def __init__(self, **keys):
        self.schedule = schedule_of(keys)
        self.records = {"first": SlotRecord(), "job": SlotRecord()}
        self.lines = []
        self._facts = {"pauses": {}, "claims": {}, "leases": {}, "pools": {}, "busy_ticks": []}
        self._evidence = Evidence(history={}, pauses=[], silent_runs=set())
        self._local = {"server": "a"}
        self.tick("9:30")

    # What the rules are given

    @property
    def job(self):
        return self.schedule.find("job")

    @property
    def record(self):
        return self.records["job"]

    def tracked(self, name="job"):
        record = self.records[name]
        job = self.schedule.find(name)
        timetable = timetable_of(job, self.schedule) if job else timetable_from(record.spec)
        return TrackedJob(name, name, job, timetable, record)

    def snapshot(self, time):
        now = at(time) + 1
        return Snapshot(
            self.schedule,
            Moment(now, tick_of(now), now),
            tracked={name: self.tracked(name) for name in self.records},
            to_reconcile=list(self.records),
            evidence=self._evidence,
            **self._facts,
        )

    def local(self, time):
        return Local(at(time) + 1, **self._local)

    def range_of(self, slot, name="job"):
        return range_of(self.tracked(name).timetable.timing, at(slot))

    # What has happened to the slot records

    def tick(self, time):
        """A tick reconciles them, and starts nothing."""
        snapshot = reconcile_all(self.snapshot(time))
        self.records = {name: tracked.record for name, tracked in snapshot.tracked.items()}
        self.lines += [run for run in snapshot.new_history if run.job == "job"]
        return self

    def event(self, event):
        self.records[event.job_id] = apply(self.records[event.job_id], [event])
        return self

    def began(self, slot, run_id="run-1", name="job", **fields):
        return self.event(Began(name, self.range_of(slot, name), run_id, "b", at=at(slot), **fields))

    def ended(self, slot, status, run_id="run-1", name="job", **fields):
        when = at(slot) + 5
        trouble = None
        if status != "succeeded":
            trouble = Trouble(status, at(slot), status, server="b", at=when, run_id=run_id)
        return self.event(
            Ended(name, self.range_of(slot, name), run_id, status, trouble, "b", at=when, **fields)
        )

    def ran(self, slot, status="succeeded", name="job"):
        run_id = f"{status[0]}{slot}"
        return self.began(slot, run_id, name).ended(slot, status, run_id, name)

    def held(self, slot, status, waits_for=None, name="job", **fields):
        state = SlotState(status, "for a reason", waits_for)
        return self.event(HeldBack(name, self.range_of(slot, name), "", state, **fields))

    def marked(self, slot, retry_id=None):
        self.record.marks.put(self.range_of(slot), Mark(PENDING, retry_id))
        return self

    def edited(self, **keys):
        self.schedule = schedule_of(keys)
        return self

    def removed(self, time):
        self.schedule = schedule_of(None)
        self.record.removed_at = at(time)
        return self

    # What else the backend says

    def paused(self, since="0:00", until=None, job="job", server=None):
        pause = Pause(None if server else job, "ops", None, at(since), until and at(until), server)
        self._evidence.pauses.append(pause)
        if not until:
            self._facts["pauses"][pause.target] = pause
        return self

    def renamed(self, running=(), begun=(), server="b", started="9:59"):
        """It was called "old" until 10:00, and has runs for these slots under that name."""

        def runs(slots):
            return [Holder("other", server, slot=at(slot), started_at=at(started)) for slot in slots]

        former = FormerJob("old", Rename("job", "old", at("10:00")), runs(running), runs(begun))
        self._facts["former_jobs"] = {"job": [former]}
        return self

    def claimed(self, slot, **fields):
        self._facts["claims"]["job", at(slot)] = Holder("other", "b", slot=at(slot), **fields)
        return self

    def leased(self, slot, trigger="schedule"):
        self._facts["leases"]["job"] = Holder("other", "b", slot=at(slot), trigger=trigger)
        return self

    def pool(self, *, is_full=False, queue=(), gives_way=False):
        waiters = [Waiter(name, 0, 0, gives_way=gives_way) for name in queue]
        self._facts["pools"]["db"] = PoolState([Holder() if is_full else None], waiters)
        return self

    def busy_with_first(self, tick, server="a"):
        self._facts["busy_ticks"].append(BusyTick("busy", server, at(tick), "first"))
        return self

    def backend_down(self):
        self._facts["error"] = BackendUnavailable("it is down")
        return self

    def silent(self, run_id="run-1"):
        self._evidence.silent_runs.add(run_id)
        return self

    def evidence(self, **fields):
        self._evidence = self._evidence._replace(**fields)
        return self

    def in_history(self, slot, outcome, **fields):
        run = Run("job", at(slot), outcome, server="b", run_id="run-1", started_at=at(slot), **fields)
        self._evidence.history["job"] = (
            HistoryEvidence(skips=[run]) if run.is_skip else HistoryEvidence([run])
        )
        return self

    def here(self, **fields):
        """What only this runner knows."""
        self._local |= fields
        return self

    # What came of it

    def status(self, slot, time):
        """With "+" if a tick may still start it."""
        current = self.tracked().state_of(at(slot), at(time) + 1)
        return f"{current.status}+" if current.owed_until else current.status

    @property
    def troubles(self):
        return [f"{trouble.event} {clock(trouble.slot)}" for trouble in self.record.lasting_troubles]
