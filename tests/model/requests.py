"""A request runs once. One that was acknowledged is run, withdrawn, or missed with an alert."""

import json
import math
from itertools import combinations

from tests.model.alerts import is_behind_one_held_back, require_told
from tests.model.fleet import MOMENT
from tests.model.jobs import LEASE, MINUTE, group_of
from tests.model.truth import require

_KEPT = "no request is lost"


def check_requests(truth, views):
    waiting = views.open_requests
    _check_that_rivals_share_a_request(truth.fleet)
    for request in truth.fleet.requests:
        withdrawn_at = _withdrawn_at(truth.fleet, request)
        name, slot = request.job, request.slot
        # A second retry returns the first, whose command may have ended unheard by then.
        same = (
            each for each in truth.fleet.requests if each is request or (each.id and each.id == request.id)
        )
        asked_at = min(each.typed_at for each in same)
        commands = [each for each in truth.commands(name, slot) if each.ends_at > asked_at]
        for command in (each for each in commands if _is_run_of(truth.fleet, request, each)):
            is_late = command.began_at > withdrawn_at + MOMENT and not command.was_out_of_touch
            require(not is_late, "never once withdrawn", name, slot)
        if not request.id or withdrawn_at < truth.now or truth.may_be_forgotten(request.typed_at):
            continue
        is_busy = any(
            each.ends_at > truth.now - MINUTE - MOMENT
            for each in truth.fleet.commands
            if each.trigger != "schedule"
        )
        may_wait = is_busy or _is_behind_a_silent_run(truth, views, request)
        require(request.id not in waiting or may_wait, _KEPT, name, slot, "it still waits")
        if (
            request.id in waiting
            or any(each.has_succeeded for each in truth.commands(name, slot))
            or commands
        ):
            _check_that_dependants_follow(truth, views, request, is_busy)
        elif truth.may_have_died(name, slot):
            require_told(truth, views, name, slot, ["died", "missed"], request.typed_at + LEASE)
        elif request.command == "retry" and _is_blocked(truth, views, name, slot):
            # faults.md: "One that the new file lacks is missed after ten minutes".
            known_at = request.typed_at if truth.has_stayed(name, slot) else truth.closed_by(name, slot)
            require_told(truth, views, name, slot, ["blocked", "missed"], known_at, or_its_cause=True)
        elif not _is_held_back(truth, views, request):
            require(request.may_be_missed(truth.now), _KEPT, name, slot, "it did not run")
            require_told(truth, views, name, slot, ["missed"], request.typed_at + request.within)


def _is_held_back(truth, views, request):
    """On purpose: by its `when`, or like the job that it needs."""
    name, slot = request.job, request.slot
    follows_its_needs = request.command == "retry" and name in views.file.jobs
    return truth.fleet.refusals.get((name, slot)) or (
        follows_its_needs and is_behind_one_held_back(truth, views, name, slot)
    )


def _is_behind_a_silent_run(truth, views, request):
    """faults.md: a request "that wants a silent run's slot or its lease waits until one of these".

    None of those comes for a container that is gone, unless the run has a deadline.
    """
    jobs = [views.file.jobs[request.job]]
    if request.command == "retry":
        jobs += views.file.needed_by(request.job)
    for job in jobs:
        has_deadline_come = job.has_lease and job.period < 60
        if job.reruns or job.pool or has_deadline_come:
            continue
        for (name, slot), claims in truth.fleet.claims.items():
            is_wanted = job.has_lease or slot == request.slot or job.name != request.job
            if name == job.name and is_wanted and any(_has_left_no_word(each.process) for each in claims):
                return True
    return False


def _has_left_no_word(process):
    return process.server.is_container and process.was_absent(process.ended_at - MOMENT, process.ended_at)


def _withdrawn_at(fleet, request):
    """By anybody who was given its id."""
    return min(each.withdrawn_at for each in fleet.requests if each.id == request.id)


def _writes(fleet, key_ends_with):
    """Each value that was stored under that key, with the time and the name of the process."""
    for at, who, write in fleet.story:
        if not isinstance(write, str) and write.key.endswith(key_ends_with) and write.new:
            yield at, who, json.loads(write.new)


def _is_run_of(fleet, request, command):
    """For a command of the request's job and slot. A retry's is the one that has used its mark up."""
    if command.trigger != request.command or request.command == "start":
        return command.trigger == request.command
    retry_id = None
    for at, who, record in _writes(fleet, f":slots:{command.job}"):
        if who == command.process.name and at <= command.began_at:
            runs = (run for run in record["details"].get("runs", []) if run["slot"] == command.slot)
            retry_id = next((run["wanted"].get("reason") for run in runs if "wanted" in run), retry_id)
    return retry_id == request.id


def _check_that_rivals_share_a_request(fleet):
    """Two retries of one slot get two ids only if one had ended before the other was acknowledged."""

    def has_ended_before(request, other):
        stored = _writes(fleet, f":request:{request.id}")
        ends = (at for at, _, each in stored if each.get("state", "running") != "running")
        return min(ends, default=math.inf) <= other.senders[0].ended_at

    retries = [each for each in fleet.requests if each.command == "retry" and each.id]
    for one, other in combinations(retries, 2):
        if one[:3] == other[:3] and one.id != other.id:
            is_in_turn = has_ended_before(one, other) or has_ended_before(other, one)
            require(is_in_turn, "a second retry returns the first", one.job, one.slot)


def _is_blocked(truth, views, name, slot):
    needed = views.file.needs_of(views.file.jobs[name], slot)
    return any(_has_gone_wrong(truth, views, other.name, its_slot) for _, other, its_slot in needed)


def _has_gone_wrong(truth, views, name, slot):
    if truth.commands(name, slot):
        return not truth.success(name, slot)
    # That these verdicts are true is checked with the views.
    return (name, slot) in views.why and views.why[name, slot].verdict in ("missed", "ran")


def _check_that_dependants_follow(truth, views, request, is_busy):
    success = truth.success(request.job, request.slot)
    if is_busy or not success or request.may_be_missed(truth.now):
        return
    if success.may_have_seemed_dead:
        return  # faults.md: "A `retry` ends with that `died`, so retry the jobs that were to follow it."
    if request.command != "retry" or not _is_run_of(truth.fleet, request, success):
        return
    for job in views.file.needed_by(request.job):
        only_needs_this = [need.job for need in job.needs] == [request.job] == [group_of(request.job)]
        if only_needs_this and job.has(request.slot) and not job.has_when:
            has_followed = any(
                truth.commands(job.name, slot) or truth.may_have_died(job.name, slot)
                for slot in _slots_that_may_follow(views, request, job)
            )
            is_left_out = _has_retry_of_its_own(truth.fleet, request, job)
            require(has_followed or is_left_out, _KEPT, job.name, request.slot, "it did not follow the retry")


def _slots_that_may_follow(views, request, dependant):
    """faults.md: "Only the latest of them follows the retry"."""
    if dependant.all_slots:
        return [request.slot]
    needed = views.file.jobs[request.job]
    slots = dependant.slots(request.slot, request.senders[-1].ended_at)
    return [slot for slot in slots if needed.latest(slot) == request.slot]


def _has_retry_of_its_own(fleet, request, dependant):
    """faults.md: "The slot is left to the earlier request, and `retry` says so"."""
    senders = {sender.name for sender in request.senders}
    said = (what for _, who, what in fleet.story if who in senders and isinstance(what, str))
    was_asked_for = any(each[:3] == ("retry", dependant.name, request.slot) for each in fleet.requests)
    return was_asked_for and any(f"left out {dependant.name} " in line for line in said)
