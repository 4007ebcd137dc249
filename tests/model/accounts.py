"""Every due slot ends as run, held back on purpose, or missed, and every view says the same."""

from collections import Counter

from tests.model.fleet import KILLED, MOMENT
from tests.model.jobs import GRACE, LEASE, MINUTE, NOON
from tests.model.truth import require

_TRUE, _AGREE = "every view is true", "the views agree"
_RUNS = ("succeeded", "failed", "died", "running")
_ON_PURPOSE = ("skipped_paused", "skipped_filter", "skipped_running")
_WITHOUT_RECORD = ("unknown", "not_taken", "backend_error", "skipped_late")


def check_views(truth, views):
    for name, job in views.file.jobs.items():
        if not job.enabled:
            continue
        for request in truth.fleet.requests:
            if request[:2] == ("start", name) and not truth.may_be_forgotten(request.typed_at):
                _check_history(truth, views, job, request.slot)
        for slot in job.slots(NOON, truth.now - truth.margin):
            if not truth.may_be_forgotten(slot):
                _check_history(truth, views, job, slot)
                if truth.is_due(name, slot) and truth.has_stayed(name, slot):
                    _check_why(truth, views, job, slot)
        if not truth.has_lost_data(truth.now):
            _check_figures(truth, views, job)
            _check_state(truth, views, job)


def _is_recorded(truth, command):
    """Whether all that there is to know of it must have reached the backend by now."""
    last_news = command.began_at if command.is_running else command.ends_at
    if command.was_out_of_touch:
        return not command.result_may_be_gone and truth.now > max(last_news, truth.all_is_well_from + MINUTE)
    return truth.now > last_news + MOMENT and not command.process.was_absent(last_news, truth.now)


def _has_result(truth, command):
    return not command.is_running and _is_recorded(truth, command)


def _outcomes_of(truth, command):
    if command.is_running:
        return ["running"]
    was_cut_short = command.may_seem_cut_short and truth.fleet.job(command.job).reruns
    return ["succeeded"] if command.has_succeeded else ["failed", "died"] if was_cut_short else ["failed"]


def _check_history(truth, views, job, slot):
    commands = truth.commands(job.name, slot)
    lines = [each for each in views.history[job.name, slot] if each["outcome"] in _RUNS]
    # Those that must have a line come first, or one that may lack it could take theirs.
    for command in sorted(commands, key=lambda each: not _is_recorded(truth, each)):
        own = [
            each
            for each in lines
            if (each["server"], each["trigger"]) == (command.process.disk.name, command.trigger)
        ]
        true = [each for each in own if each["outcome"] in _outcomes_of(truth, command)]
        require(
            true or not _is_recorded(truth, command),
            "no result is lost",
            job.name,
            slot,
            f"history has {own}",
        )
        lines = [each for each in lines if each is not next(iter(true), None)]
    for line in lines:
        is_fresh = any(each.is_fresh for each in truth.claims(job.name, slot))
        is_fresh |= any(not _is_recorded(truth, each) for each in commands)
        is_excused = line["outcome"] != "succeeded" and (truth.may_have_died(job.name, slot) or is_fresh)
        require(is_excused, _TRUE, job.name, slot, f"history has {line}")


def _check_why(truth, views, job, slot):
    name, found = job.name, views.why[job.name, slot]
    verdict, commands, is_owed = found.verdict, truth.commands(name, slot), (name, slot) in views.owed
    closed_by, says = truth.closed_by(name, slot), f"why says {found.verdict}: {found.words}"
    # A retry that is missed has a line of its own.
    lines = (each for each in views.history[name, slot] if each["outcome"] != "missed" or not each["request"])
    outcomes = [each["outcome"] for each in lines]
    is_fresh = any(each.is_fresh for each in truth.claims(name, slot))
    if verdict == "marked_done":
        require(truth.is_marked(name, slot), _TRUE, name, slot, says)
        return
    if any(_is_recorded(truth, each) for each in commands):
        require(verdict == "ran", _TRUE, name, slot, says)
        # Where each server runs the slot, it is running until the last one has been heard of.
        awaited = commands[-1:] if job.on_one_server else commands
        if truth.success(name, slot) and all(_has_result(truth, each) for each in awaited):
            require(found.status == "succeeded", "no result is lost", name, slot, f"it is {found.status}")
    elif verdict in ("ran", "taken", "not_started"):
        require(commands or is_fresh or truth.may_have_died(name, slot), _TRUE, name, slot, says)
        is_decided = verdict == "ran" or truth.now < max(closed_by, truth.all_is_well_from + MINUTE)
        require(
            is_decided or _may_be_unseen(truth, views, name, slot),
            "no slot ends in silence",
            name,
            slot,
            says,
        )
    elif verdict == "skipped_paused":
        require(truth.may_be_paused(name, slot, closed_by), _TRUE, name, slot, says)
    elif verdict == "skipped_filter":
        require(truth.fleet.refusals.get((name, slot)), _TRUE, name, slot, says)
    elif verdict == "skipped_running":
        require(job.has_lease and truth.may_have_overlapped(name, slot), _TRUE, name, slot, says)
    elif verdict == "skipped_needs":
        require(not needs_are_met(truth, views.file, job, slot, slot), _TRUE, name, slot, says)
    elif verdict == "missed":
        require(may_be_missed(truth, job, slot, truth.now), _TRUE, name, slot, says)
        require(not is_owed, _AGREE, name, slot, f"{says}, and status that it is owed")
    elif verdict in _WITHOUT_RECORD and _may_be_unseen(truth, views, name, slot):
        require(not commands or truth.may_have_died(name, slot), _TRUE, name, slot, says)
    else:
        require(
            truth.now < max(closed_by, truth.all_is_well_from + MINUTE),
            "no slot ends in silence",
            name,
            slot,
            says,
        )
    if verdict != "ran" and not commands:
        is_missed = verdict == "missed"
        require(
            is_missed == ("missed" in outcomes), _AGREE, name, slot, f"{says}, and history has {outcomes}"
        )
    if verdict == "waiting" and "its turn" not in found.words:
        require(is_owed, _AGREE, name, slot, f"{says}, and status does not list it")


def _may_be_unseen(truth, views, name, slot):
    """faults.md: "Without `alerts`, nothing is missed before the backend has heard of its first run"."""
    earlier = (each for each in truth.fleet.commands if each.job == name and each.slot < slot)
    heard = (each for each in earlier if _is_recorded(truth, each))
    return not views.file.has_alerts and all(
        each.was_out_of_touch and truth.known_at(each) > slot for each in heard
    )


def may_be_missed(truth, job, slot, now):
    """Its time is up, and nothing can be shown to have held it back on purpose."""
    is_early = now + truth.fleet.skew < slot + GRACE
    if is_early and not truth.may_be_forgotten(slot, now) and not truth.may_be_in_short_gap(job.name, slot):
        return False
    is_owed = any(
        file.can_be_owed(file.jobs[job.name]) for file in truth.files(slot) if job.name in file.jobs
    )
    last = truth.closed_by(job.name, slot) if is_owed else slot + job.jitter
    is_paused = not job.all_slots and truth.is_surely_paused(job.name, slot, last)
    is_on_purpose = is_paused or _was_only_refused(truth, job, slot, last)
    return not is_on_purpose or not truth.has_stayed(job.name, slot) or truth.may_be_forgotten(slot, now)


def _was_only_refused(truth, job, slot, closed_by):
    """By its `when`, on each server that came to it."""
    if job.all_slots and truth.may_be_paused(job.name, slot, closed_by):
        return False  # A pause kept `when` from being asked again, and with `slots: all` that is missed.
    if job.within and job.has_lease and _had_later_copy(truth, job, slot, closed_by):
        return False  # faults.md: "if a running copy kept `when` from being asked again".
    refusals = truth.fleet.refusals.get((job.name, slot), [])
    # faults.md: "A server that is behind may still begin a slot that the others have just called missed".
    in_time = (
        each
        for each in refusals
        if not truth.is_behind(each.process) or each.ends_at + truth.margin < slot + GRACE
    )
    if job.within:  # The window does not wait for the answer.
        window_end = max(job.surely_owed_until(slot), slot + GRACE)
        in_time = (each for each in in_time if each.ends_at + truth.fleet.skew < window_end)
    is_heard = any(not each.was_out_of_touch and each.status != KILLED for each in in_time)
    return is_heard and len(refusals) == len(truth.claims(job.name, slot))


def _had_later_copy(truth, job, slot, closed_by):
    """One that was running at a tick after the last refusal."""
    refused_at = max(
        (each.ends_at for each in truth.fleet.refusals.get((job.name, slot), [])), default=closed_by
    )
    ticks = [tick.at for tick in truth.fleet.ticks if refused_at < tick.at < closed_by]
    copies = (each for each in truth.fleet.commands if each.job == job.name)
    return any(each.began_at < at + 1 and at < each.ends_at for each in copies for at in ticks)


def needs_are_met(truth, file, job, slot, by):
    def is_met(need, other, its_slot):
        if truth.may_be_forgotten(its_slot):
            return False  # faults.md: "a job that needs a forgotten slot is blocked".
        if (success := truth.success(other.name, its_slot)) and truth.known_at(success) < by:
            return True
        ends = [
            each.ends_at + LEASE for each in truth.commands(other.name, its_slot) if each.status != KILLED
        ]
        ended_by = max([truth.all_is_well_from, *(ends or [truth.closed_by(other.name, its_slot)])])
        return need.any_outcome and ended_by < by and truth.is_due(other.name, its_slot) and its_slot >= NOON

    return all(is_met(*each) for each in file.needs_of(job, slot))


def _check_figures(truth, views, job):
    name, metrics, status = job.name, views.metrics[job.name], views.jobs[job.name]
    lines = [each for (its, _), own in views.history.items() if its == name for each in own]
    counts, says = Counter(each["outcome"] for each in lines), f"metrics say {metrics}"
    require(
        metrics["successes_total"] == counts["succeeded"], _AGREE, name, None, f"{says}, history {counts}"
    )
    require(
        metrics["failures_total"] == counts["failed"] + counts["died"],
        _AGREE,
        name,
        None,
        f"{says}, history {counts}",
    )
    require(metrics["last_run_failed"] == (status["state"] == "failing"), _AGREE, name, None, says)
    require(
        metrics["waiting_slots"] == status["owed"] == sum(its == name for its, _ in views.owed),
        _AGREE,
        name,
        None,
        says,
    )
    require(
        metrics["running"] == sum(each["job"] == name for each in views.status["running"]),
        _AGREE,
        name,
        None,
        says,
    )
    if truth.versions(name, 0) == {job}:
        verdicts = Counter(found.verdict for (its, _), found in views.why.items() if its == name)
        # Before its first run, `why` quotes what each server said of a slot that is missed.
        most = sum(
            found.verdict in ("missed", "skipped_needs")
            or (found.verdict != "ran" and _may_be_unseen(truth, views, name, slot))
            for (its, slot), found in views.why.items()
            if its == name
        )
        require(
            verdicts["missed"] <= metrics["missed_slots"] <= most,
            _AGREE,
            name,
            None,
            f"{says}, why {verdicts}",
        )
    commands = [each for each in truth.fleet.commands if each.job == name]
    running = sum(each.is_running and _is_recorded(truth, each) for each in commands)
    require(metrics["running"] >= running, _TRUE, name, None, says)


def _check_state(truth, views, job):
    name, state = job.name, views.jobs[job.name]["state"]
    commands = [each for each in truth.fleet.commands if each.job == name and not each.is_running]
    if not commands or not all(_is_recorded(truth, each) for each in commands[-1:]):
        return
    last, says = commands[-1], f"status says {state}"
    is_latest = all(each.slot <= last.slot and each.ends_at <= last.ends_at for each in commands)
    is_marked_since = any(truth.is_marked(name, slot) for slot in job.slots(last.slot, truth.now))
    if (
        last.status
        and is_latest
        and not is_marked_since
        and not any(truth.may_have_died(name, slot) for slot in truth.slots(name))
    ):
        require(state == "failing", _TRUE, name, last.slot, says)
    if is_made_good(truth, job):
        require(state not in ("failing", "missed"), _TRUE, name, last.slot, says)


def is_made_good(truth, job):
    """Its latest slot has succeeded, after all else. With `slots: all`, so has every slot that began."""
    commands = [each for each in truth.fleet.commands if each.job == job.name]
    success = truth.success(job.name, job.latest(truth.now + truth.margin))
    if not success or truth.known_at(success) > truth.now or success.began_at < truth.all_is_well_from:
        return False
    if any(
        each.ends_at > success.began_at - 1
        for each in commands
        if each is not success and not each.has_succeeded
    ):
        return False
    if any(_may_go_wrong_after(truth, each, success) for each in truth.fleet.requests):
        return False
    if not job.on_one_server:
        failures = (each for each in commands if not each.has_succeeded)
        return all(_has_ended_there(truth, job, each, success) for each in failures)
    begun = (slot for its, slot in truth.fleet.claims if its == job.name)
    return not job.all_slots or all(truth.success(job.name, slot) for slot in begun)


def _has_ended_there(truth, job, failure, success):
    """One server's trouble ends with a success there, or when that server no longer ticks for the job."""
    disk, long_ago = failure.process.disk, success.slot - job.period * MINUTE - 2 * GRACE
    later = (
        each for each in truth.fleet.commands if each.job == job.name and each.began_at > failure.ends_at
    )
    if any(each.process.disk is disk and each.has_succeeded and not each.was_out_of_touch for each in later):
        return failure.slot < long_ago
    ticks = (tick for tick in truth.fleet.ticks if tick.process.disk is disk and job.has(tick.minute))
    return max([failure.slot, *(tick.minute for tick in ticks)]) < long_ago


def _may_go_wrong_after(truth, request, success):
    """alerts.md: a request is "a trouble of its own". Only a success after its end makes that good."""
    is_own = request.job == success.job or truth.fleet.job(success.job).needs
    within = request.within if request.may_be_missed(truth.now) else 0
    last_chance = max(request.slot, truth.all_is_well_from) + within + MINUTE + truth.margin
    has_succeeded = request.command == "start" and truth.success(request.job, request.slot)
    return is_own and not has_succeeded and success.began_at < last_chance


def check_nothing_is_lost(truth, file):
    for name, job in file.jobs.items():
        for slot in job.slots(NOON, truth.fleet.calm_ends - 2 * MINUTE):
            commands = truth.commands(name, slot)
            if truth.is_marked(name, slot):
                continue
            if _must_run(truth, file, job, slot):
                require(commands, "nothing owed is lost", name, slot)
            is_owed = slot < truth.fleet.trouble_ends and _is_owed_to_the_end(truth, job, slot)
            if commands and is_owed and job.reruns and not job.has_when and not truth.may_be_forgotten(slot):
                tries = len(
                    {claim.process for claim in truth.claims(name, slot) if claim.was_disturbed}
                    | {each.process for each in commands}
                )
                is_done = (
                    any(each.status != KILLED for each in commands) or max(tries, len(commands)) > job.reruns
                )
                require(is_done, "nothing owed is lost", name, slot, "it died, and was not run again")
    for name, slot in truth.fleet.backfills:
        require(truth.commands(name, slot), "nothing owed is lost", name, slot, "the backfill did not run it")


def _is_owed_to_the_end(truth, job, slot):
    versions, fleet = truth.versions_for(job.name, slot), truth.fleet
    return (
        truth.has_stayed(job.name, slot)
        and all(each and each.surely_owed_until(slot) > truth.now for each in versions)
        and not truth.may_be_paused(job.name, fleet.calm_ends - 3 * MINUTE, truth.now)
    )


def _may_run(tick, name, slot):
    job = tick.file.jobs.get(name)
    return job is not None and job.has(slot) and job.is_for(tick.process.disk.name)


def _must_run(truth, file, job, slot):
    name, fleet = job.name, truth.fleet
    if (
        truth.may_be_forgotten(slot, by=truth.closed_by(name, slot))
        or not truth.is_due(name, slot)
        or not truth.has_stayed(name, slot)
    ):
        return False
    if fleet.refusals.get((name, slot)) or any(each.kind == "claims only" for each in fleet.servers):
        return False
    can_be_owed, versions = file.can_be_owed(job), truth.versions_for(name, slot)
    has_catch_up = all(each and each.within for each in versions)
    # Only `catch_up` makes up for a runner that stopped, and not if it vanished after it said "begun".
    for claim in (each for each in truth.claims(name, slot) if each.was_disturbed):
        is_lost = claim.process.has_crashed or claim.process.server.is_container
        if not has_catch_up or not _is_owed_to_the_end(truth, job, slot) or (is_lost and claim.is_lasting):
            return False
    # faults.md: "A rerun that goes silent counts against `rerun_if_died`, even if its command had not begun".
    if 0 < job.reruns < sum(each.may_have_seemed_dead for each in truth.claims(name, slot)):
        return False
    if job.overlap == "skip" and not job.all_slots and truth.may_have_overlapped(name, slot):
        return False
    ticks = [tick for tick in truth.sound_ticks if tick.minute == slot and _may_run(tick, name, slot)]
    was_seen = ticks and not truth.may_be_paused(name, slot, truth.closed_by(name, slot))
    if can_be_owed and slot < fleet.trouble_ends and _is_owed_to_the_end(truth, job, slot):
        is_met = all(
            needs_are_met(truth, each, job, slot, fleet.calm_ends - 3 * MINUTE) for each in truth.files(slot)
        )
        return (has_catch_up or was_seen) and is_met
    has_to_wait = job.needs or job.pool or job.all_slots or job.overlap == "wait"
    return was_seen and not has_to_wait and truth.closed_by(name, slot) < truth.now
