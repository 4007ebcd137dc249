"""The silent runs for which a request would wait, and a person's word that their server is down."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from cronlock.backend.client import Backend
from cronlock.records.leases import declare_down
from cronlock.reports.words import some_of
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.silent_runs import runs_in_the_way, silent_runs_of
from cronlock.tracking.refresh import preview
from cronlock.tracking.slot_records import SlotRecords


class SilentCopy(NamedTuple):
    job: str
    server: str
    run_id: str


def copies_in_the_way(
    backend: Backend, schedule: Schedule, wanted: Collection[tuple[Job, int | None]], server: str | None
) -> list[SilentCopy]:
    """`wanted` has each job with a slot, or with None for an extra run."""
    snapshot = preview(SlotRecords(backend, schedule), {job.id for job, _ in wanted})
    copies = set()
    for job, slot in wanted:
        for run in runs_in_the_way(job, slot, server, snapshot):
            if run.run_id in snapshot.evidence.silent_runs:
                copies.add(SilentCopy(job.name, run.server, run.run_id))
    return sorted(copies)


def silent_copies(backend: Backend, schedule: Schedule, names: Collection[str]) -> list[SilentCopy]:
    """All runs of these jobs that may still be running, although nothing is heard of them."""
    snapshot = preview(SlotRecords(backend, schedule), [schedule.id_of(name) for name in names])
    copies = []
    for name in names:
        for run in silent_runs_of(snapshot.named(name), snapshot):
            if run.run_id in snapshot.evidence.silent_runs:
                copies.append(SilentCopy(name, run.server, run.run_id))
    return copies


def count_as_ended(backend: Backend, copies: Iterable[SilentCopy], by: str) -> None:
    """Nothing waits for them any more, unless they are heard of again."""
    for copy in copies:
        declare_down(backend, copy.run_id, by)


def copies_in_words(copies: Iterable[SilentCopy]) -> str:
    return some_of(dict.fromkeys(f"{copy.job} on {copy.server}" for copy in copies))
