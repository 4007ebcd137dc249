"""Whatever went wrong is told, and nothing else is, nor anything twice."""

import math

from tests.model.accounts import is_made_good, may_be_missed
from tests.model.fleet import MOMENT
from tests.model.jobs import LEASE, LEFT_AFTER, MINUTE, NOON, group_of
from tests.model.troubles import has_failed_hook, is_stuck
from tests.model.truth import require

_TOLD = "no slot ends in silence"
# A receiver that refuses is tried again after one, one and two minutes.
_TIME_TO_TELL = 3 * MINUTE
# The pauses between attempts make up the rest.
_NEARLY_THE_TIMEOUT = 4


def check_alerts(truth):
    incidents = {}
    for alert in (each for each in truth.fleet.alerts if each.job):
        earlier = incidents.setdefault((alert.receiver, group_of(alert.job)), [])
        require(_is_true(truth, alert), "no false alert", alert.job, alert.slot, alert.text)
        for item in alert.items:
            require(_is_true(truth, alert._replace(job=item)), "no false alert", item, alert.slot, alert.text)
            is_its_own = alert.receiver != "one item" or item.endswith("/globex")
            require(is_its_own, "no false alert", item, alert.slot, "that receiver's filter leaves it out")
        for name in alert.items or [alert.job]:
            about_it = [each for each in earlier if not alert.items or each.is_about(name)]
            _check_is_no_repetition(truth, alert, name, about_it)
        earlier.append(alert)
    for alert in (each for each in truth.fleet.alerts if not each.job and each.event != "recovered"):
        own = (each for each in truth.fleet.processes if each.server is alert.sender.server)
        was_down = any(_has_met_an_outage(each, alert.at) for each in own)
        is_true = alert.event == "backend_error" and (was_down or truth.has_lost_data(alert.at))
        require(is_true, "no false alert", "the backend", None, alert.text)


def _has_met_an_outage(process, by):
    """faults.md: it is "down once a second attempt has failed, and `backend_timeout` is used up"."""
    waits = [seconds for at, seconds in process.failed_attempts if at < by]
    return len(waits) >= 2 and sum(waits) >= _NEARLY_THE_TIMEOUT


def _check_is_no_repetition(truth, alert, name, earlier):
    """`name` is the job or the item, and `earlier` are the alerts about it."""
    same = next((each for each in reversed(earlier) if each.event == alert.event or _ends_all(each)), None)
    if alert.event == "recovered":
        require(earlier or truth.has_lost_data(alert.at), "no false alert", name, None, "nothing was wrong")
        same = next(iter(earlier[-1:]), None)
        if same and same.is_partial and same.text != alert.text:
            same = None  # That was the end of another item or request.
    elif _is_of_request(truth, alert):  # Each is told, even within an open incident.
        told = _surely_told(earlier, alert)
        asked = sum(group_of(each.job) == group_of(name) for each in truth.fleet.requests)
        most = 1 + (truth.fleet.job(name).reruns if alert.slot % MINUTE and alert.event == "died" else 0)
        most += asked * (alert.event == "missed" or not alert.slot % MINUTE)
        same = told[-1] if len(told) >= most else None
    elif same and (same.event == "recovered" or _may_be_about_another(truth, name, same, alert)):
        same = None
        if alert.event != "died" and alert.slot:
            copies = len(truth.commands(name, alert.slot)) if alert.event == "failed" else 1
            copies += len(truth.fleet.requests) * (alert.event == "blocked")
            told = _surely_told(earlier, alert)
            same = told[-1] if len(told) >= max(copies, 1) else None
    if same and same.event == alert.event:
        require(_may_repeat(truth, same, alert), "no alert twice", name, alert.slot, alert.text)


def _ends_all(alert):
    """Of the troubles of the job, or of the items that it names. A request's end may leave those."""
    return alert.event == "recovered" and not (alert.is_partial and alert.names_a_request)


def _may_be_about_another(truth, name, first, second):
    """Each item, request and server is a trouble of its own. A message about many jobs does not say which."""
    has_parts = any(each != second.job for each in truth.names if group_of(each) == second.job)
    has_parts |= any(each.job == second.job for each in truth.fleet.requests)
    if has_parts and not (first.slot and second.slot):
        return True
    if first.names_a_request:
        return True
    if second.event == "hook_failed" and first.slot and second.slot:
        # A run whose hooks work ends that trouble. Beside another trouble, that end has no alert.
        hooks = (each for each in truth.fleet.hooks if each.job == name and not each.status)
        return any(first.slot < each.slot < second.slot for each in hooks)
    # faults.md: "An item's next failure may be told although its incident is open".
    is_lacked = any(name not in file.jobs for file in truth.files(first.at, second.at))
    if second.items and is_lacked and first.slot != second.slot:
        return True
    if truth.fleet.job(name).on_one_server or second.event != "failed":
        return False
    if not (first.slot and second.slot):
        return True
    is_another = first.server != second.server or _may_have_ended_there(truth, name, first, second)
    return is_another and first.slot != second.slot


def _may_have_ended_there(truth, name, first, second):
    """alerts.md: one server's trouble ends "with a success there, or when that server no longer ticks"."""
    there = [
        each for each in truth.fleet.commands if (each.job, each.process.disk.name) == (name, first.server)
    ]
    if any(each.has_succeeded and first.slot < each.slot and each.ends_at < second.at for each in there):
        return True
    heard = {each.slot for each in there if not each.was_out_of_touch}
    return any(slot not in heard for slot in truth.slots(name) if first.slot < slot <= second.slot)


def _surely_told(earlier, alert):
    """Of the same slot and event, without those whose sender had to try again."""
    return [
        each
        for each in earlier
        if each[2:5] == alert[2:5]
        and not (each.is_reply_lost or each.sender.was_absent(each.at - LEASE, each.at + MOMENT))
    ]


def _is_of_request(truth, alert):
    """A retry may also run the slots that follow its own."""
    is_asked_for = any(
        each.slot == alert.slot or (each.command == "retry" and each.slot <= (alert.slot or 0))
        for each in truth.fleet.requests
        if each.typed_at < alert.at
    )
    return alert.slot and alert.event != "blocked" and (is_asked_for or alert.names_a_request)


def _may_repeat(truth, first, second):
    """One sender could not note that it had arrived, or the other had read it before that."""
    return (
        first.is_reply_lost
        or first.sender.was_absent(first.at - LEASE, first.at + MOMENT)
        or second.sender.was_absent(first.at - LEASE, second.at)
        or any(first.at - 5 * MINUTE < lost < second.at for lost in truth.fleet.data_lost_at)
    )


def _is_true(truth, alert):
    names = [name for name in truth.names if alert.job in (name, group_of(name))]
    if alert.event == "recovered":
        return any(_has_recovered(truth, name, alert) for name in names)
    if alert.event == "missed" and alert.names_a_request:
        return any(
            each.may_be_missed(alert.at + truth.margin) or truth.may_be_forgotten(each.typed_at, alert.at)
            for each in truth.fleet.requests
            if each.job in names or (each.command == "retry" and each.job in _all_needs(truth, alert.job))
        )
    if alert.event == "hook_failed":
        return any(has_failed_hook(truth, name, alert.slot, alert.at) for name in names)
    if alert.event == "stuck":
        return any(is_stuck(truth, name, alert.slot, alert.at) for name in names)
    check = {"failed": _has_failed, "died": _has_died, "missed": _was_missed, "blocked": _is_blocked}[
        alert.event
    ]
    # A message about many jobs names no slot.
    return any(
        check(truth, name, slot, alert.at)
        for name in names
        for slot in ([alert.slot] if alert.slot else [truth.fleet.first_tick, *truth.slots(name)])
    )


def _has_failed(truth, name, slot, at):
    return any(each.status and each.ends_at <= at for each in truth.commands(name, slot))


def _has_died(truth, name, slot, at):
    return truth.may_have_died(name, slot) or truth.may_be_forgotten(slot, at)


def _was_missed(truth, name, slot, at):
    # A rerun may be that of a retry, which has followed the alert.
    runs = (each for each in truth.commands(name, slot) if each.trigger not in ("backfill", "retry", "rerun"))
    runs = (each for each in runs if not _came_late_by_its_clock(truth, each, at))
    has_run = any(not each.was_out_of_touch for each in runs) and not truth.may_seem_unfinished(slot, at)
    is_due = not truth.is_surely_not_due(name, slot) or _may_be_latest_after_gap(truth, name)
    is_due = is_due or truth.may_be_in_short_gap(name, slot)
    return is_due and not has_run and may_be_missed(truth, truth.fleet.job(name), slot, at)


def _came_late_by_its_clock(truth, command, missed_at):
    """faults.md: "A server that is behind may still begin a slot that the others have just called missed"."""
    is_in_gap = truth.may_be_in_short_gap(command.job, command.slot)
    return truth.is_behind(command.process) and is_in_gap and command.began_at > missed_at - MOMENT


def _may_be_latest_after_gap(truth, name):
    job, versions = truth.fleet.job(name), truth.versions(name, 0)
    return job.within and not job.all_slots and any(not each or not each.enabled for each in versions)


def _is_blocked(truth, name, slot, at):
    files = [file for file in truth.files(0) if name in file.jobs]
    needed = (its_slot for file in files for _, _, its_slot in file.needs_of(file.jobs[name], slot))
    return any(_may_be_unknown(truth, its_slot, at) for its_slot in needed) or any(
        (not need.any_outcome or its_slot < NOON or not truth.is_due(other.name, its_slot))
        and (
            not (success := truth.success(other.name, its_slot))
            or success.trigger in ("backfill", "retry", "rerun")
            or (_was_in_doubt(truth, success) and at < truth.known_at(success) + _TIME_TO_TELL)
        )
        and not truth.is_surely_paused(other.name, its_slot, truth.closed_by(other.name, its_slot))
        for file in files
        for need, other, its_slot in file.needs_of(file.jobs[name], slot)
    )


def _may_be_unknown(truth, slot, at):
    """faults.md: "a job that needs a forgotten slot is blocked", and "older than its job or item"."""
    return truth.may_be_forgotten(slot, at) or bool(truth.fleet.skew and slot < truth.fleet.first_tick)


def _was_in_doubt(truth, success):
    """faults.md: "The other servers send `died`, because they cannot tell". So too for what it needs."""
    chain = {group_of(success.job), *_all_needs(truth, success.job)}
    slots = (each for each in truth.fleet.claims if group_of(each[0]) in chain and each[1] <= success.slot)
    return success.was_out_of_touch or any(truth.may_have_died(*each) for each in list(slots))


def _has_recovered(truth, name, alert):
    job, commands = truth.fleet.job(name), [each for each in truth.fleet.commands if each.job == name]
    if "no longer in the schedule" in alert.text:
        return None in truth.versions(name, 0, alert.at - LEFT_AFTER + MINUTE + truth.margin)
    if "given up" in alert.text:
        return any(
            each and each.all_slots and alert.slot + each.within < alert.at + truth.margin
            for each in truth.versions(name, 0)
        )
    if "marked as done" in alert.text:
        return alert.slot <= truth.marked_at(name, alert.slot) <= alert.at
    successes = [each for each in commands if each.has_succeeded and each.ends_at <= alert.at]
    if alert.names_a_request:
        asked = (each for each in truth.fleet.requests if each.id is None or each.id in alert.text)
        asked_at = min((each.typed_at for each in asked), default=0)
        return any(truth.known_at(each) > asked_at for each in successes)
    troubles = [
        each
        for each in truth.fleet.alerts
        if each.receiver == alert.receiver
        and each.at < alert.at
        and each.slot
        and not (alert.is_partial and each.names_a_request)
        and (each.is_about(name) if alert.is_partial else group_of(each.job) == group_of(alert.job))
    ]
    last = next((each for each in reversed(troubles) if each.event != "recovered"), None)
    if not last or truth.has_lost_data(alert.at):
        return True
    if last.slot % MINUTE or last.names_a_request or any(each.trigger == "start" for each in successes):
        return bool(successes)
    if job.all_slots and last.event == "failed" and not job.items and truth.commands(name, last.slot):
        return (
            any(each.slot == last.slot for each in successes)
            or truth.marked_at(name, last.slot) <= alert.at
            or last.slot + job.within < alert.at + truth.margin
        )
    return any(each.slot >= last.slot for each in successes) or (job.all_slots and successes)


def check_all_is_told(truth, views):
    for name in truth.names:
        for slot in {each.slot for each in truth.fleet.commands if each.job == name}:
            if not truth.may_be_forgotten(slot):
                _check_runs_are_told(truth, views, name, slot)
        for slot in truth.slots(name):
            if truth.is_due(name, slot) and not truth.commands(name, slot):
                _check_is_told_or_held_back(truth, views, name, slot)
    for job in views.file.jobs.values():
        if job.enabled and not job.items and not truth.has_lost_data(truth.now):
            _check_incident(truth, views, job)


def _check_runs_are_told(truth, views, name, slot):
    for command in truth.commands(name, slot):
        if command.status and not command.is_running and not _was_ended_unheard(truth, command):
            events = [
                "failed",
                *["died"]
                * (command.may_seem_cut_short or command.may_have_seemed_dead or command.result_may_be_gone),
            ]
            # A job without locks leaves no trace in its first moment, and so is missed.
            is_traceless = command.result_may_be_gone and not truth.claims(name, slot)
            # Where each server has the slot, the others leave nothing to show that this one was there.
            is_covered = (
                len(truth.commands(name, slot)) > 1
                or _may_be_held_back(truth, name, slot)
                or truth.is_marked(name, slot)
            )
            if not (is_traceless and is_covered):
                require_told(
                    truth, views, name, slot, events + ["missed"] * is_traceless, command.ends_at + LEASE
                )


def _was_ended_unheard(truth, command):
    """faults.md: "A `start` that you withdraw, or a slot that you mark as done, is over for cronlock"."""
    own = (each for each in truth.fleet.requests if each[:3] == ("start", command.job, command.slot))
    is_over = any(each.withdrawals for each in own) or truth.is_marked(command.job, command.slot)
    return command.result_may_be_gone and is_over


def _check_is_told_or_held_back(truth, views, name, slot):
    closed_by, found = truth.closed_by(name, slot), views.why.get((name, slot))
    if truth.may_be_forgotten(slot):
        has_heard = any(each.event == "backend_error" for each in truth.fleet.alerts)
        can_tell = any(not each.is_container for each in truth.fleet.servers) or truth.fleet.keys.identity > 1
        if has_heard or not can_tell:  # faults.md: "Only a server with a state folder notices".
            return
    if not found or not truth.has_stayed(name, slot) or truth.may_be_forgotten(slot):
        if not _may_be_held_back(truth, name, slot) and not truth.fleet.job(name).needs:
            require_told(truth, views, name, slot, ["missed", "died"], closed_by)
    elif found.verdict == "missed":
        require_told(
            truth, views, name, slot, ["missed", *["blocked"] * bool(views.file.jobs[name].needs)], closed_by
        )
    elif found.verdict == "ran":
        require_told(
            truth, views, name, slot, ["died"], max(each.at for each in truth.claims(name, slot)) + LEASE
        )
    elif found.verdict == "skipped_needs" and not is_behind_one_held_back(truth, views, name, slot):
        require_told(truth, views, name, slot, ["blocked", "missed"], closed_by, or_its_cause=True)


def _may_be_held_back(truth, name, slot):
    return (
        truth.was_disabled_since(name, slot)  # faults.md: what was owed to a disabled job is dropped.
        or truth.may_be_paused(name, slot, truth.closed_by(name, slot))
        or truth.fleet.refusals.get((name, slot))
        or (truth.fleet.job(name).has_lease and truth.may_have_overlapped(name, slot))
    )


def is_behind_one_held_back(truth, views, name, slot):
    window_end = views.file.jobs[name].surely_owed_until(slot) - truth.margin
    return any(
        not ((success := truth.success(other.name, its_slot)) and truth.known_at(success) < window_end)
        and (
            _may_be_held_back(truth, other.name, its_slot)
            or is_behind_one_held_back(truth, views, other.name, its_slot)
        )
        for _, other, its_slot in views.file.needs_of(views.file.jobs[name], slot)
    )


def require_told(truth, views, name, slot, events, known_at, or_its_cause=False):
    """An event is told once for a job or an item, until it has recovered. Each `start` is told."""
    deadline = (
        max(known_at, truth.all_is_well_from)
        + _TIME_TO_TELL
        + truth.fleet.scenario.ticks_every
        + truth.margin
    )
    if deadline > truth.now:
        return
    for receiver, covered in views.file.receivers.items():
        if covered in (None, name, group_of(name)):
            got = [each for each in truth.fleet.alerts if each.receiver == receiver and each.job]
            own = [each for each in got if each.is_about(name)]
            is_told = any(
                alert.event in events
                and alert.at < deadline
                and _may_stand_for(truth, alert, slot)
                and _end_of_incident(alert, own) > slot - truth.margin
                for alert in own
            )
            is_told |= _was_told_without(truth, receiver, name, slot, deadline)
            causes = _all_needs(truth, name) if or_its_cause else ()
            is_told |= any(group_of(each.job) in causes and each.event != "recovered" for each in got)
            require(is_told, _TOLD, name, slot, f"{receiver} got no {' or '.join(events)}")


def _was_told_without(truth, receiver, name, slot, deadline):
    """faults.md: "One server's file lacks a receiver". That server has told only the others."""
    is_lacked = any(receiver not in file.receivers for file in truth.files(slot, deadline))
    others = (each for each in truth.fleet.alerts if each.receiver != receiver and each.job)
    about = {name, *_all_needs(truth, name)}
    return is_lacked and any(
        any(map(each.is_about, about)) and each.event != "recovered" and each.at < deadline for each in others
    )


def _may_stand_for(truth, alert, slot):
    """Only a `start` is for a time that is no whole minute. Its alert stands for no other run."""
    if not alert.slot or alert.slot == slot:
        return True
    if "other request" in alert.text and any(each.slot == slot for each in truth.fleet.requests):
        return True
    return not slot % MINUTE and not alert.slot % MINUTE


def _all_needs(truth, name):
    needs = {need.job for job in truth.versions(name, 0) if job for need in job.needs}
    for needed in [each for each in truth.names if group_of(each) in needs]:
        needs |= _all_needs(truth, needed)
    return needs


def _end_of_incident(alert, alerts):
    return min((each.at for each in alerts if _ends_all(each) and each.at > alert.at), default=math.inf)


def _check_incident(truth, views, job):
    alerts = [each for each in truth.fleet.alerts if (each.receiver, each.job) == ("everything", job.name)]
    is_open, state = (
        bool(alerts) and (alerts[-1].event != "recovered" or alerts[-1].is_partial),
        views.jobs[job.name]["state"],
    )
    commands = [each for each in truth.fleet.commands if each.job == job.name]
    is_settled = truth.now > truth.all_is_well_from + _TIME_TO_TELL + truth.margin
    if (
        not is_settled
        or not views.file.has_alerts
        or any(0 < truth.now - each.ends_at < MOMENT for each in commands)
    ):
        return
    if is_made_good(truth, job) and truth.slots(job.name)[-1] >= NOON:
        require(not is_open, "every incident ends", job.name)
    last_failure = max((each.ends_at for each in commands if each.status and not each.is_running), default=0)
    is_given_up = any("given up" in each.text and each.at > last_failure for each in alerts)
    # faults.md: "may be in history, and have no alert".
    is_unheard = not job.on_one_server and any(
        each.result_may_be_gone and each.process.was_absent(each.began_at, each.began_at + 1)
        for each in commands
    )
    if state == "failing" and not is_given_up and not is_unheard:
        require(is_open, "the views agree", job.name, None, "it is failing, and no incident is open")
