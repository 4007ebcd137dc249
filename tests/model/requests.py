"""A request runs once. One that was acknowledged is run, withdrawn, or missed with an alert."""

from tests.model.alerts import require_told
from tests.model.fleet import MOMENT
from tests.model.jobs import LEASE, MINUTE, group_of
from tests.model.truth import require

_KEPT = "no request is lost"


def check_requests(truth, views):
    waiting = views.open_requests
    for request in truth.fleet.requests:
        name, slot = request.job, request.slot
        commands = [each for each in truth.commands(name, slot) if each.ends_at > request.typed_at]
        for command in (each for each in commands if each.trigger == request.command):
            is_late = command.began_at > request.withdrawn_at + MOMENT and not command.was_out_of_touch
            has_rival = sum(each[:3] == request[:3] for each in truth.fleet.requests) > 1
            require(not is_late or has_rival, "never once withdrawn", name, slot)
        if not request.id or request.withdrawn_at < truth.now or truth.fleet.data_lost_at:
            continue
        is_busy = any(
            each.ends_at > truth.now - MINUTE - MOMENT
            for each in truth.fleet.commands
            if each.trigger != "schedule"
        )
        require(request.id not in waiting or is_busy, _KEPT, name, slot, "it still waits")
        if (
            request.id in waiting
            or any(each.has_succeeded for each in truth.commands(name, slot))
            or commands
        ):
            _check_that_dependants_follow(truth, views, request, is_busy)
        elif truth.may_have_died(name, slot):
            require_told(truth, views, name, slot, ["died", "missed"], request.typed_at + LEASE)
        elif request.command == "retry" and _is_blocked(truth, views, name, slot):
            require_told(truth, views, name, slot, ["blocked", "missed"], request.typed_at, or_its_cause=True)
        elif not truth.fleet.refusals.get((name, slot)):
            require(request.may_be_missed(truth.now), _KEPT, name, slot, "it did not run")
            require_told(truth, views, name, slot, ["missed"], request.typed_at + request.within)


def _is_blocked(truth, views, name, slot):
    needed = views.file.needs_of(views.file.jobs[name], slot)
    return any(
        truth.commands(other.name, its_slot) and not truth.success(other.name, its_slot)
        for _, other, its_slot in needed
    )


def _check_that_dependants_follow(truth, views, request, is_busy):
    success = truth.success(request.job, request.slot)
    if is_busy or not success or success.trigger != "retry" or request.may_be_missed(truth.now):
        return
    if any(each is not request and each[:3] == request[:3] for each in truth.fleet.requests):
        return
    for job in views.file.needed_by(request.job):
        only_needs_this = [need.job for need in job.needs] == [request.job] == [group_of(request.job)]
        if only_needs_this and job.has(request.slot) and not job.has_when:
            has_followed = truth.commands(job.name, request.slot) or truth.may_have_died(
                job.name, request.slot
            )
            require(has_followed, _KEPT, job.name, request.slot, "it did not follow the retry")
