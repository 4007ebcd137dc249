"""`stuck`, `hook_failed` and the fleet's troubles are told when they are due, once, and at no other time."""

import math
import os
from typing import NamedTuple

from tests.model import programs
from tests.model.fleet import MOMENT, Pause, Server
from tests.model.jobs import DAY, HOUR, MINUTE
from tests.model.truth import require

_FALSE, _SILENT, _AGREE = "no false alert", "no trouble goes untold", "the views agree"
# alerts.md: "A server is ten minutes overdue for a tick".
_GONE_AFTER = 10 * MINUTE
# An error ends this long after the last tick that had it.
_ERROR_OUTLASTS_TICK = 5 * MINUTE


class FleetTrouble(NamedTuple):
    event: str
    job: str | None
    since: float
    until: float


def forgotten_pause(name):
    """From a machine whose clock is almost a day behind, which spares the simulation that day."""

    def plan(fleet):
        behind = DAY - fleet.random.choice([0.5, 1.5, 2.5]) * HOUR
        typed_at = fleet.first_tick - MINUTE
        until = fleet.random.choice([math.inf, fleet.calm_ends - HOUR / 2])
        yesterday = Server("yesterday", fleet.folder, clock_ahead=-behind)
        yesterday.deploy(fleet.laptop.file)
        fleet.pauses.append(Pause(name, None, typed_at - behind, until))
        fleet.simulation.at(typed_at, lambda: fleet.type(yesterday, "pause", name))
        if until < math.inf:
            fleet.simulation.at(until, lambda: fleet.type(fleet.laptop, "resume", name))

    return plan


def a_server_goes(fleet):
    """It has had a job of its own for over a day. Its clock is behind, which spares the simulation that."""
    gone_at = fleet.first_tick + fleet.random.choice([1.5, 2.5, 3.5]) * MINUTE
    until = fleet.random.choice([math.inf, fleet.calm_ends - 30])
    for number, last_tick in enumerate([gone_at - 2 * DAY, gone_at - _GONE_AFTER - MINUTE]):
        at = fleet.first_tick - MINUTE + number
        folder = os.path.join(fleet.folder, f"gone-{number}")
        os.mkdir(folder)
        server = Server("gone", folder, clock_ahead=last_tick - at)
        server.deploy(fleet.laptop.file)
        fleet.without_faults.append(server)
        fleet.simulation.at(at, lambda server=server: fleet.start(server, programs.promise_to_tick))
    if until < math.inf:
        fleet.simulation.at(until, lambda: fleet.type(fleet.laptop, "pause", "--server", "gone"))
    fleet.troubles.append(FleetTrouble("server_gone", None, gone_at, until))


def a_typo(fleet):
    """One more server ticks for a while, with a file that cannot be read."""
    server = Server("typo", fleet.folder, is_container=fleet.random.random() < 0.5)
    server.deploy(fleet.laptop.file, mistake="timezon: UTC")
    fleet.without_faults.append(server)
    minutes = range(fleet.first_tick + MINUTE, fleet.first_tick + 3 * MINUTE, MINUTE)
    for minute in minutes:
        fleet.soon_after(minute, lambda: fleet.start(server, programs.tick))
    fleet.troubles.append(
        FleetTrouble("schedule_error", None, minutes[0], minutes[-1] + _ERROR_OUTLASTS_TICK)
    )


def check_troubles(truth, views):
    _check_fleet(truth, views)
    for hook in truth.fleet.hooks:
        _check_is_told_if_failed(truth, hook)
    for command in truth.fleet.commands:
        _check_is_told_if_stuck(truth, command)
    for trouble in views.status["troubles"]:
        _check_is_true(truth, trouble)


def is_stuck(truth, name, slot, at):
    """For `check_alerts`."""
    return any(
        _stuck_from(truth, each) <= min(at, each.ends_at) + truth.margin
        for each in truth.commands(name, slot)
    )


def _stuck_from(truth, command):
    job = truth.fleet.job(command.job)
    if not job.has_lease:
        return math.inf
    earlier = [
        each for each in truth.fleet.commands if each.job == job.name and each.ends_at <= command.began_at
    ]
    usual = max((each.ends_at - each.began_at for each in earlier if each.has_succeeded), default=0)
    next_slot = job.latest(command.began_at) + job.period * MINUTE
    return max(next_slot + HOUR, command.began_at + 3 * usual)


def _check_is_told_if_stuck(truth, command):
    stuck_from = _stuck_from(truth, command)
    if command.was_out_of_touch or not _sound_tick_between(truth, stuck_from, command.ends_at - MOMENT):
        return
    told = [each for each in truth.fleet.alerts if (each.event, each.job) == ("stuck", command.job)]
    require(any(each.slot == command.slot for each in told), _SILENT, command.job, command.slot, "no `stuck`")


def has_failed_hook(truth, name, slot, at):
    """For `check_alerts`."""
    own = (each for each in truth.fleet.hooks if each.job == name and slot in (None, each.slot))
    return any(each.status and each.ends_at <= at for each in own)


def _check_is_told_if_failed(truth, hook):
    """Its incident may have been open already."""
    if not hook.status or hook.was_out_of_touch:
        return
    told = [each for each in truth.fleet.alerts if (each.event, each.job) == ("hook_failed", hook.job)]
    own = (each for each in truth.fleet.hooks if each.job == hook.job)
    worked = [each.slot for each in own if not each.status and not each.was_out_of_touch]
    first_of_row = max((slot for slot in worked if slot < hook.slot), default=0)
    require(any(each.at > first_of_row for each in told), _SILENT, hook.job, hook.slot, "no `hook_failed`")


def _check_fleet(truth, views):
    pauses = [FleetTrouble("paused", each.job, each.since + DAY, each.until) for each in truth.fleet.pauses]
    troubles = [each for each in [*pauses, *truth.fleet.troubles] if each.since < min(each.until, truth.now)]
    listed = {
        (each["event"], each["job"])
        for each in views.status["troubles"]
        if each["event"] in ("paused", "schedule_error")
        or (each["event"] == "server_gone" and each["server"])
    }
    lasting = {(each.event, each.job) for each in troubles if each.until > truth.now}
    require(listed == lasting, _AGREE, "the fleet", None, str(listed))

    for event, alert in truth.fleet.fleet_alerts:
        own = [each for each in troubles if (each.event, each.job) == (event, alert.job)]
        due_at = [each.until if alert.event == "recovered" else each.since for each in own]
        require(any(at <= alert.at + truth.margin for at in due_at), _FALSE, event, None, alert.text)
    for trouble in troubles:
        _check_is_told_once(truth, trouble)


def _check_is_told_once(truth, trouble):
    event = trouble.event
    alerts = [each for about, each in truth.fleet.fleet_alerts if (about, each.job) == (event, trouble.job)]
    sure = [each.event for each in alerts if not each.is_reply_lost and not each.sender.absences]
    require(len(sure) == len(set(sure)), "no alert twice", event, None, str(sure))
    events = {each.event for each in alerts}
    if _sound_tick_between(truth, trouble.since, trouble.until):
        require(event in events, _SILENT, event)
    if event in events and _sound_tick_between(truth, trouble.until + MINUTE, math.inf):
        require("recovered" in events, "every incident ends", event)


def _check_is_true(truth, trouble):
    """`check_views` has the events that make a job's state."""
    event = trouble["event"]
    if event == "stuck":
        running = [each for each in truth.fleet.commands if each.job == trouble["job"] and each.is_running]
        require(any(_stuck_from(truth, each) <= truth.now for each in running), _FALSE, trouble["job"])
    elif event == "server_gone" and not trouble["server"]:
        has_ticked = _has_heard_of_a_tick(truth)
        require(not has_ticked or truth.fleet.data_lost_at, _FALSE, "the fleet", None, trouble["reason"])
    elif event == "hook_failed":
        own = [each for each in truth.fleet.hooks if each.job == trouble["job"] and not each.is_running]
        require(own and (own[-1].status or own[-1].was_out_of_touch), _FALSE, trouble["job"])


def _has_heard_of_a_tick(truth):
    """faults.md: without `alerts`, "`status` says that none is ticking until a job is next due"."""
    if not _sound_tick_between(truth, truth.now - MINUTE, math.inf):
        return False
    calm = (tick for tick in truth.sound_ticks if tick.at > truth.all_is_well_from - MINUTE)
    return any(tick.file.has_alerts or tick.has_job_due for tick in calm)


def _sound_tick_between(truth, first, last):
    """One in the calm time, when no message is lost."""
    return any(
        first <= tick.at <= last and tick.at > truth.all_is_well_from - MINUTE for tick in truth.sound_ticks
    )
