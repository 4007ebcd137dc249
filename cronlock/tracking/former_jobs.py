"""Reads what a job that seems to have been renamed did under its former id."""

from collections.abc import Sequence

from cronlock.backend.client import Backend
from cronlock.records.claims import claim_key
from cronlock.records.history import RUNS, read_heads
from cronlock.records.holder import Holder
from cronlock.records.leases import lease_key, silent_among
from cronlock.records.renames import Rename
from cronlock.records.run import Outcome
from cronlock.schedule.settings import Schedule
from cronlock.slots.candidates import Candidate
from cronlock.slots.snapshot import FormerJob, Snapshot


def former_jobs(schedule: Schedule, renames: Sequence[Rename]) -> dict[str, list[FormerJob]]:
    """By the id of each job or item, without their runs. One that is back in the file is no former job."""
    if not renames:
        return {}
    written = {job.id: job for job in schedule.written_jobs}
    formers: dict[str, list[FormerJob]] = {}
    for rename in renames:
        if rename.job not in written or rename.former in written:
            continue
        for job in written[rename.job].runs_as:
            former_id = rename.former if job.item is None else f"{rename.former}/{job.item}"
            formers.setdefault(job.id, []).append(FormerJob(former_id, rename))
    return formers


def with_former_jobs(
    backend: Backend, snapshot: Snapshot, renames: Sequence[Rename], candidates: Sequence[Candidate] = ()
) -> Snapshot:
    """It makes no request unless a job of this snapshot was renamed lately."""
    formers = former_jobs(snapshot.schedule, renames)
    if not formers:
        return snapshot
    slots: dict[str, list[int]] = {job_id: [] for job_id in snapshot.tracked}
    for candidate in candidates:
        slots.setdefault(candidate.job.id, []).append(candidate.slot)
    places = [
        (job_id, number)
        for job_id in slots
        for number, former in enumerate(formers.get(job_id, ()))
        if former.rename.is_recent
    ]
    wanted = [(formers[job_id][number], slots[job_id]) for job_id, number in places]
    for (job_id, number), former in zip(places, _with_runs(backend, wanted), strict=True):
        formers[job_id][number] = former
    return snapshot._replace(former_jobs=formers)


def _with_runs(backend: Backend, wanted: list[tuple[FormerJob, list[int]]]) -> list[FormerJob]:
    """Each with its runs. Its locks show those for these slots sooner, and history also those without."""
    leases = backend.read(*(lease_key(backend, former.id) for former, _ in wanted))
    claims = iter(
        backend.read(*(claim_key(backend, each.id, slot) for each, slots in wanted for slot in slots))
    )
    histories = [list(head.entries()) for head in read_heads(backend, RUNS, [each.id for each, _ in wanted])]
    unfinished = {run.run_id for runs in histories for run in runs if run.outcome == Outcome.RUNNING}
    alive = unfinished - silent_among(backend, list(unfinished))

    found = []
    for (former, slots), lease, runs in zip(wanted, leases, histories, strict=True):
        running = [run.as_holder() for run in runs if run.run_id in alive]
        begun = [run.as_holder() for run in runs if run.has_begun and not run.is_extra]
        if lease:
            running.append(Holder.decoded(lease))
        for claim in map(Holder.decoded, filter(None, [next(claims) for _ in slots])):
            is_about_to_begin = claim.record and not claim.begun
            (running if is_about_to_begin else begun).append(claim)
        found.append(former._replace(running=running, begun=begun))
    return found
