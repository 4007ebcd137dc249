"""`stuck` and `paused` are told when they are due and at no other time, and `status` lists what is told.

The model has no hooks, no broken file and no server that lasts a day. So the other events are false alerts.
"""

import math

from tests.model.fleet import MOMENT, Pause, Server
from tests.model.jobs import DAY, HOUR, MINUTE
from tests.model.truth import require

_FALSE, _SILENT, _AGREE = "no false alert", "no trouble goes untold", "the views agree"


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


def check_troubles(truth, views):
    _check_pauses(truth, views)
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


def _check_pauses(truth, views):
    listed = {each["job"] for each in views.status["troubles"] if each["event"] == "paused"}
    old = [each for each in truth.fleet.pauses if each.since + DAY < min(each.until, truth.now)]
    require(
        listed == {each.job for each in old if each.until > truth.now},
        _AGREE,
        "the pauses",
        None,
        str(listed),
    )
    for alert in truth.fleet.pause_alerts:
        due_at = [
            each.since + DAY if alert.event == "paused" else each.until
            for each in old
            if each.job == alert.job
        ]
        require(any(at <= alert.at + truth.margin for at in due_at), _FALSE, alert.job, None, alert.text)
    for pause in old:
        alerts = [each for each in truth.fleet.pause_alerts if each.job == pause.job]
        sure = [each.event for each in alerts if not each.is_reply_lost and not each.sender.absences]
        require(len(sure) == len(set(sure)), "no alert twice", pause.job, None, str(sure))
        events = {each.event for each in alerts}
        if _sound_tick_between(truth, pause.since + DAY, pause.until):
            require("paused" in events, _SILENT, pause.job, None, "no `paused`")
        if "paused" in events and _sound_tick_between(truth, pause.until, math.inf):
            require("recovered" in events, "every incident ends", pause.job)


def _check_is_true(truth, trouble):
    """`check_views` has the events that make a job's state."""
    event = trouble["event"]
    if event == "stuck":
        running = [each for each in truth.fleet.commands if each.job == trouble["job"] and each.is_running]
        require(any(_stuck_from(truth, each) <= truth.now for each in running), _FALSE, trouble["job"])
    elif event == "server_gone":
        has_ticked = _sound_tick_between(truth, truth.now - MINUTE, math.inf)
        require(not has_ticked or truth.fleet.data_lost_at, _FALSE, "the fleet", None, trouble["reason"])
    else:
        require(event not in ("schedule_error", "hook_failed"), _FALSE, "the fleet", None, trouble["reason"])


def _sound_tick_between(truth, first, last):
    """One in the calm time, when no message is lost."""
    return any(
        first <= tick.at <= last and tick.at > truth.all_is_well_from - MINUTE for tick in truth.sound_ticks
    )
