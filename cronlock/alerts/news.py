"""Turns what a slot record says into the news that an alert carries. Pure."""

from collections.abc import Sequence
from typing import NamedTuple

from cronlock.alerts.situation import Situation
from cronlock.records.incidents import News
from cronlock.slots.record import Success
from cronlock.slots.states import DONE
from cronlock.slots.tracked import TrackedJob
from cronlock.slots.trouble import Trouble, TroubleEnding
from cronlock.text import count, listed
from cronlock.troubles.repair import repair_of

REMOVED = "is no longer in the schedule"
_MOST_NAMED = 5
_LONGEST_PARAMS = 100
# What follows the job's name, and the reason.
_ENDS_OF_REQUESTS: dict[str, tuple[str, str | None]] = {
    TroubleEnding.RECOVERED: ("has recovered", "a run with the same parameters has succeeded"),
    TroubleEnding.DISMISSED: ("was dismissed", "it was marked as done"),
    TroubleEnding.EXPIRED: ("was given up", "nobody has run it again within a week"),
}


class Case(NamedTuple):
    """A trouble, with the job or item that has it."""

    tracked: TrackedJob
    trouble: Trouble

    @property
    def is_of_item(self) -> bool:
        return _is_item(self.tracked)

    @property
    def is_of_hook(self) -> bool:
        return self.trouble.event == "hook_failed"

    @property
    def name(self) -> str:
        return f"a hook of {self.tracked.name}" if self.is_of_hook else self.tracked.name


def news_of_cases(
    cases: Sequence[Case], items: Sequence[TrackedJob], situation: Situation, has_all_items: bool
) -> News:
    """The news about cases of one event, in the words of the last.

    `items` are those of their job that the receiver covers.
    """
    tracked, trouble = cases[-1]
    job = tracked.job
    other_requests = sum(case.trouble.is_of_request for case in cases[:-1])
    news = News(
        event=trouble.event,
        what=trouble.what,
        slot=trouble.slot,
        server=trouble.server,
        reason=_reason(trouble, trouble.untold_requests + other_requests),
        exit_code=trouble.exit_code,
        output=trouble.output,
        next_command=repair_of(trouble, tracked, situation.schedule, situation.now, has_all_items),
        description=job.description if job and job.description else None,
        request=_request_in_words(trouble),
        since=trouble.since or None,
    )
    return _for_items(news, cases, items) if _is_item(tracked) else news


def news_of_success(success: Success | None) -> News:
    """The news that a job has recovered, by this success if one is on record."""
    if success is None:
        return News("recovered", "has recovered")
    if not success.server:
        return News("recovered", "has recovered", success.slot, reason="it was marked as done")
    return News("recovered", "has recovered", success.slot, success.server, "it succeeded", exit_code=0)


def news_of_recovered_jobs(jobs: Sequence[TrackedJob]) -> News:
    """The news that a job, or these of its items, have recovered."""
    successes = [tracked.record.last_success for tracked in jobs if tracked.record.last_success]
    news = news_of_success(max(successes, key=lambda success: success.at, default=None))
    if len(jobs) > 1:
        news = news._replace(server=None, reason=None)
    return news._replace(jobs=[tracked.name for tracked in jobs if _is_item(tracked)] or None)


def news_of_end_without_success(cases: Sequence[Case]) -> News:
    """For cases that have all been given up, or whose jobs have all left the schedule."""
    items = list(dict.fromkeys(case.tracked.name for case in cases if case.is_of_item))
    if cases[0].trouble.ending == TroubleEnding.REMOVED:
        reason = "they are no longer in the schedule" if len(items) > 1 else None
        return News("recovered", REMOVED, reason=reason, jobs=items or None)
    reason = "that slot failed, and is now older than 'within'"
    if len(items) > 1:
        reason = f"they were given up: {reason}"
    slot = max(case.trouble.slot for case in cases)
    return News("recovered", "was given up", slot, reason=reason, jobs=items or None)


def news_of_ended_request(case: Case) -> News:
    what, reason = _ENDS_OF_REQUESTS.get(str(case.trouble.ending), ("has recovered", None))
    jobs = [case.tracked.name] if case.is_of_item else None
    return News("recovered", what, reason=reason, jobs=jobs, request=_request_in_words(case.trouble))


def partly(end: News, left: Sequence[Case]) -> News:
    """The same news of an end, for an incident that goes on with the cases that are `left`."""
    requests = {case.trouble.request_params for case in left if case.trouble.is_of_request}
    jobs = list(dict.fromkeys(case.name for case in left if not case.trouble.is_of_request))
    names = jobs if len(jobs) <= _MOST_NAMED else [count(len(jobs), "item")]
    if requests:
        names.append(count(len(requests), "request"))
    sentences = [end.reason, f"Still in trouble: {listed(names)}" if names else None]
    return end._replace(is_partial=True, reason=". ".join(each for each in sentences if each) or None)


def _is_item(tracked: TrackedJob) -> bool:
    """Also one that the schedule no longer has."""
    return bool(tracked.job.group if tracked.job else tracked.record.group)


def _reason(trouble: Trouble, other_requests: int) -> str | None:
    if not other_requests:
        return trouble.reason
    others = f"So did {count(other_requests, 'other request')}"
    return f"{others}. {trouble.reason}" if trouble.reason else others


def _request_in_words(trouble: Trouble) -> str | None:
    if not trouble.is_of_request:
        return None
    params = " ".join(f"{name}={value}" for name, value in trouble.request_params)
    if not params:
        return f"request {trouble.request}"
    return f"request {trouble.request} with {params[:_LONGEST_PARAMS]}"


def _for_items(news: News, cases: Sequence[Case], items: Sequence[TrackedJob]) -> News:
    """Adds which items it is about, and how many have succeeded."""
    affected = list(dict.fromkeys(case.tracked.name for case in cases))
    succeeded = [item for item in items if item.record.has_status(cases[-1].trouble.slot, DONE)]
    news = news._replace(jobs=affected, succeeded=len(succeeded))
    if len(affected) > 1 and news.event != "blocked":
        # One item's server and output would pass for those of all.
        return news._replace(server=None, exit_code=None, output=None)
    return news
