"""The one place that changes slot records."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from cronlock.accounts.seen_here import SeenHere
from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import TEN_YEARS
from cronlock.backend.shapes import NEVER, NO_REVISION, Revision
from cronlock.errors import BackendError, BackendUnavailable
from cronlock.records.history import write_history
from cronlock.records.run import Run
from cronlock.schedule.settings import Schedule
from cronlock.slots.account import Account
from cronlock.slots.record import Result, SlotRecord, Trouble
from cronlock.slots.stored import decode_record, encode_record
from cronlock.slots.timetable import timetable_from, timetable_of

Change = Callable[[SlotRecord], object]


class Accounts:
    """Without `seen` it only reads. `on_news` gets the id of each job of which the alerts have to hear."""

    def __init__(
        self,
        backend: Backend,
        schedule: Schedule,
        seen: SeenHere | None = None,
        on_news: Callable[[str], None] = lambda job: None,
    ) -> None:
        self.backend = backend
        self.schedule = schedule
        self.seen = seen
        self._on_news = on_news

    def key(self, job_id: str) -> str:
        return self.backend.key("slots", job_id)

    def known_revision(self, job_id: str) -> int:
        """Ask before the read: afterwards, another thread may have seen a newer one than was read."""
        return self.seen.revision_of(job_id) if self.seen else 0

    def account(self, job_id: str, record: SlotRecord) -> Account:
        if job := self.schedule.find_by_id(job_id):
            return Account(job.name, job_id, job, timetable_of(job, self.schedule), record)
        return Account(job_id, job_id, None, record.terms and timetable_from(record.terms), record)

    def read(self, job_ids: list[str]) -> list[Account]:
        """As they are stored. `look` brings them up to date."""
        values = self.backend.read_each(list(map(self.key, job_ids)))
        return list(map(self.account, job_ids, map(decode_record, values)))

    def change(self, changes: Mapping[str, Change]) -> dict[str, SlotRecord]:
        """Returns the records as they now stand. A change is made again after a lost race or a lost reply."""
        records: dict[str, SlotRecord] = {}
        self.backend.update(*self.updates(changes, records))
        self.note(records)
        return records

    def updates(self, changes: Mapping[str, Change], records: dict[str, SlotRecord]) -> list[Update]:
        """Once they have been made, `records` has the results, for `note`."""

        def change(job_id: str, known: int, old: str | None) -> str | None:
            record = records[job_id] = decode_record(old)
            before = record.snapshot()
            record.revision = record.revision or first_revision()
            doubt_unless_at(record, known, is_stored=bool(old))
            unchanged = record.snapshot() if not old and not known else before
            changes[job_id](record)
            if not self.schedule.alerts:
                record.troubles = [trouble._replace(output=None) for trouble in record.lasting_troubles]
            if record.snapshot() == unchanged:
                record.revision = record.revision if old else NO_REVISION
                return None
            if not record.id:
                record.renew_id()
            record.revision = record.next_number()
            return encode_record(record, old)

        return [
            Update(self.key(job), partial(change, job, self.known_revision(job)), TEN_YEARS)
            for job in changes
        ]

    def apply(self, results: Iterable[Result], runs: Sequence[Run] = ()) -> dict[str, SlotRecord]:
        """With the runs' lines in history, which would show them as dead if only the records knew."""
        changes, records = applying(results), dict[str, SlotRecord]()
        try:
            write_history(self.backend, runs, also=self.updates(changes, records))
        except BackendError as error:
            if not runs or isinstance(error, BackendUnavailable):
                raise
            return self.change(changes)  # For a user who may not use history.
        self.note(records)
        return records

    def note(self, records: Mapping[str, SlotRecord]) -> None:
        if self.seen:
            self.seen.saw({job_id: record.revision for job_id, record in records.items()})
        for job_id, record in records.items() if self.schedule.alerts else ():
            if record.troubles or record.alert_at < NEVER:
                self._on_news(job_id)


def applying(results: Iterable[Result]) -> dict[str, Change]:
    by_job: dict[str, list[Result]] = {}
    for result in results:
        by_job.setdefault(result.job, []).append(result)
    return {
        job: partial(lambda own, record: list(map(record.apply, own)), own) for job, own in by_job.items()
    }


def first_revision() -> Revision:
    """From the clock, so that a record that is made anew does not look like an old snapshot."""
    return Revision(int(time.time() * 1e6))


def doubt_unless_at(record: SlotRecord, known: int, is_stored: bool) -> None:
    """A store that has gone back to an old snapshot would owe slots that have run since."""
    if known and not is_stored:
        record.revision, record.lost_at = Revision(max(known, record.revision)), round(time.time(), 3)
        reason = "it has forgotten which slots have run and which were owed, so what was owed will not run"
        record.add_trouble(
            Trouble("backend_error", 0, "the backend has lost its records", reason, ending="told")
        )
    elif record.revision < known:
        record.revision = Revision(known)
        record.doubt(time.time())
