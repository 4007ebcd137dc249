"""Makes slots good: by asking the fleet to run them again, or by marking them as done."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from cronlock.accounts.accounts import Accounts
from cronlock.accounts.calls import call
from cronlock.accounts.look import look, new_reading
from cronlock.accounts.pick import Picked, mark_wanted, pick_slots
from cronlock.backend.client import Backend
from cronlock.errors import Invalid
from cronlock.records.claims import claim_is_kept_until, claim_key
from cronlock.records.history import write_history
from cronlock.records.holder import Holder
from cronlock.records.requests import Request, add_request, read_open_entries
from cronlock.records.run import Outcome, Run
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.slots.account import Account
from cronlock.slots.record import SlotRecord
from cronlock.slots.requests import slots_that_need, with_dependants
from cronlock.slots.states import DONE, WENT_WRONG, Fate
from cronlock.slots.timetable import latest_slot, stretch_of
from cronlock.steering.actions import record_action
from cronlock.steering.requests import WITHIN, NotAllowed, make_room, new_request, submit
from cronlock.stores import Write
from cronlock.text import command_line, iso, quoted
from cronlock.tick.requests import clear_marks

_WAS_HELD_UP = {Fate.BLOCKED, Fate.NEEDS_HELD, Fate.WAITING, Fate.OWED, Fate.MISSED}
_MOST_LINES = 1000


class LeftOut(NamedTuple):
    job: Job
    slot: int
    why: str


class Retry(NamedTuple):
    """What one retry would run. `job` may be a job with `for_each`."""

    job: Job
    server: str | None
    # The job's own slots, by item if it has any, and then those of the jobs that follow, each after
    # its needs.
    picked: dict[Job, Picked]
    following: dict[Job, list[int]]
    left_out: list[LeftOut]
    again: bool

    @property
    def slots(self) -> list[tuple[Job, int]]:
        own = ((job, each.slots) for job, each in self.picked.items())
        return [(job, slot) for job, slots in [*own, *self.following.items()] for slot in slots]


def plan_retry(
    backend: Backend,
    schedule: Schedule,
    job: Job,
    between: tuple[int, int] | None,
    again: bool = False,
    server: str | None = None,
) -> Retry:
    """Without `between`, the latest slot that went wrong. It changes nothing, and raises `Invalid`."""
    if not job.on_request:
        raise NotAllowed(
            job, command_line("backfill", job.name, "--from", iso(between[0]) if between else "TIME")
        )
    if not job.has_timing:
        raise Invalid(
            f"{quoted(job.name)} has no timing, and so no slots. "
            f"Run it with `{command_line('start', job.name)}`"
        )
    if not job.on_one_server and not server:
        raise Invalid(
            f"{quoted(job.name)} runs on every server. Say with --server on which one it should run again"
        )
    if server and not job.is_for_host(server):
        raise Invalid(f"{quoted(job.name)} does not run on {server}, because of its 'hosts'")
    accounts, chain = Accounts(backend, schedule), with_dependants(job.runs_as, schedule)
    reading = look(accounts, new_reading(accounts), [each.id for each in chain])
    found, now, open_ids = reading.accounts, reading.now, {entry.id for entry in read_open_entries(backend)}
    on_server = None if job.on_one_server else server
    if not between and (
        slot := _latest_to_repair([found[each.name] for each in job.runs_as], now, again, on_server)
    ):
        between = slot, slot
    retry, planned = Retry(job, server, {}, {}, [], again), dict[str, set[int]]()
    for each in chain if between else ():
        account = found[each.name]
        if between and job.id in (each.id, each.group_id):
            picked = retry.picked[each] = pick_slots(backend, account, *between, again, on_server)
            slots = picked.slots
        else:
            slots = retry.following[each] = sorted(set(_following(each, found, planned, now, again)))
        obstacles = {slot: why for slot in slots if (why := _obstacle(account, slot, planned, open_ids, now))}
        retry.left_out.extend(LeftOut(each, slot, why) for slot, why in obstacles.items())
        slots[:] = [slot for slot in slots if slot not in obstacles]
        planned[each.name] = set(slots)
    return retry


def submit_retry(
    backend: Backend, schedule: Schedule, retry: Retry, by: str, within: float = WITHIN
) -> Request:
    """The marks come before the list: a tick that found the request without them would think it done."""
    make_room(backend)
    request = new_request(retry.job, "retry", by, None, within, retry.server)._replace(slots=len(retry.slots))
    add_request(backend, request)
    wanted = retry.picked | {job: Picked(slots, retry.again) for job, slots in retry.following.items()}
    mark_wanted(Accounts(backend, schedule), wanted, request.id)
    return submit(backend, request, undo=partial(clear_marks, Accounts(backend, schedule), request))


def mark_done(
    backend: Backend,
    schedule: Schedule,
    jobs: Sequence[Job],
    first: int,
    last: int,
    by: str,
    reason: str | None,
) -> dict[Job, Picked]:
    """Raises `Invalid`, and marks nothing, if one of the slots is running."""
    accounts = Accounts(backend, schedule)
    found = look(accounts, new_reading(accounts), [job.id for job in jobs]).accounts
    picked = {job: pick_slots(backend, found[job.name], first, last, again=False) for job in jobs}
    if busy := next((job for job, each in picked.items() if each.running), None):
        raise Invalid(
            f"{quoted(busy.name)} is running for that time. "
            f"Let it end, or use `{command_line('stop', busy.name)}`"
        )
    for each in picked.values():
        each.slots[:] = sorted([*each.slots, *each.unknown])

    def mark(job: Job, record: SlotRecord) -> None:
        for slot in (
            slot for slot in picked[job].slots if not record.running(slot) and not record.has_fate(slot, DONE)
        ):
            record.mark_done(stretch_of(job.timing, slot), time.time())

    marked = [job for job in jobs if picked[job].slots]
    # A job whose slots cannot be owed goes by its claim alone, and its tick may be still to come to the slot.
    claims = [
        Write(
            claim_key(backend, job.id, slot),
            None,
            Holder(server=by, slot=slot, trigger="mark-done").encoded(),
            ttl,
        )
        for job in marked
        for slot in picked[job].slots[-_MOST_LINES // len(marked) - 1 :]
        if (ttl := claim_is_kept_until(job, slot) - time.time()) > 0
    ]
    backend.write(*([claim] for claim in claims))
    accounts.change({job.id: partial(mark, job) for job in marked})
    lines = (
        Run(job.name, slot, Outcome.MARKED_DONE, "mark-done", reason=reason, by=by, job_id=job.id)
        for job in marked
        for slot in picked[job].slots[-_MOST_LINES // len(marked) - 1 :]
    )
    write_history(backend, lines)
    # For the alerts. What the slots have held up is open, and so is looked at anyway.
    call(
        backend,
        {
            job.id: time.time()
            for job in marked
            if found[job.name].record.lasting_troubles and schedule.alerts
        },
    )
    record_action(backend, schedule, "mark-done", [job.name for job in marked], by, reason)
    return picked


def _latest_to_repair(accounts: list[Account], now: float, again: bool, server: str | None) -> int | None:
    def candidates(account: Account) -> Iterator[int]:
        if table := account.timetable:
            troubles = account.record.lasting_troubles if server else ()
            yield from (each.slot for each in troubles if each.server == server and table.has(each.slot))
            yield from filter(None, [latest_slot(table.timing, now)] * again)
            for first, last, state in reversed(account.record.states.entries):
                slot = latest_slot(table.timing, last) if state.fate in WENT_WRONG else None
                if slot and slot >= first and table.has(slot) and account.fate(slot, now).can_be_repaired:
                    yield slot
                    return

    return max((slot for account in accounts for slot in candidates(account)), default=None)


def _following(
    job: Job, found: dict[str, Account], planned: dict[str, set[int]], now: float, again: bool
) -> Iterator[int]:
    account = found[job.name]
    for needed in (each for each in account.needs if planned.get(each.name)):
        for repaired in planned[needed.name] if needed.job else ():
            fates = (
                (slot, account.fate(slot, now).fate)
                for slot in slots_that_need(job, needed.job or job, repaired, now)
            )
            slots = [
                slot
                for slot, fate in fates
                if fate in _WAS_HELD_UP or (again and fate not in (Fate.FILTERED, Fate.RUNNING))
            ]
            yield from slots if job.catch_up_all else slots[-1:]


def _obstacle(
    account: Account, slot: int, planned: dict[str, set[int]], open_ids: set[str], now: float
) -> str | None:
    if (mark := account.record.wanted.of(slot)) and mark.fate == Fate.OWED and mark.reason in open_ids:
        return f"the request {mark.reason} has it already, and must end first"
    for needed, its_slot, answer in account.unmet(slot, now):
        if its_slot not in planned.get(needed.name, ()) and answer.is_at_rest:
            return f"it needs {needed.name}, which has not succeeded either"
    return None
