"""Breaks one guard in each runner as it starts, to show that the soak can fail."""

import os
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace

VARIABLE = "SOAK_BREAK"


def _a_claim_for_each_server(key):
    def broken(backend, kind, *parts):
        return key(backend, kind, *parts, *([os.environ["CRONLOCK_SERVER"]] if kind == "claim" else []))

    return broken


def _one_place_too_many(keys):
    def broken(backend, name, pool, *server):
        return keys(backend, name, SimpleNamespace(size=pool.size + 1, scope=pool.scope), *server)

    return broken


def _release_whoever_holds_it(deliver):
    def broken(connections, results, releases, backend=None, **rest):
        read = (backend or connections.backend).read
        releases = [write._replace(old=read(write.key)[0] or write.old) for write in releases]
        return deliver(connections, results, releases, backend, **rest)

    return broken


def _ignore_needs(reasons):
    unmet = resolve_name("cronlock.slots.decide.reasons:needs_unmet")
    place = reasons.index(unmet)
    return reasons[:place] + reasons[place + 1 :]


def _tell_every_time(add):
    def broken(incident, news, *rest, **options):
        incident.record.troubles.pop(news.event, None)
        return add(incident, news, *rest, **options)

    return broken


def _start_it_anyway(take_request):
    def broken(locks):
        with suppress(resolve_name("cronlock.tick.acquire.locks:NotRun")):
            take_request(locks)

    return broken


def _close_at_once(oldest_unclosed):
    return lambda timetable, now, state: int(now) + 1


# What is replaced, and a function that makes the replacement from the original.
BREAKS = {
    "claim": ("cronlock.backend.client:Backend", "key", _a_claim_for_each_server),
    "owner": ("cronlock.tick.connections:Connections", "deliver", _release_whoever_holds_it),
    "pool": ("cronlock.records.pools", "pool_keys", _one_place_too_many),
    "needs": ("cronlock.slots.decide", "REASONS", _ignore_needs),
    "rerun": ("cronlock.slots.tracked:TrackedJob", "will_rerun", lambda _: lambda *_: False),
    "copy": ("cronlock.alerts.incident_rules", "_is_untold", lambda _: lambda *_: False),
    "once": ("cronlock.alerts.incident:Incident", "add", _tell_every_time),
    "request": ("cronlock.tick.acquire.by_request:WonByRequest", "_take_request", _start_it_anyway),
    "early": ("cronlock.slots.timetable:Timetable", "oldest_unclosed", _close_at_once),
}


def replacement(name):
    """Returns the arguments for `setattr`. Raises if the code no longer has what this break replaces."""
    where, attribute, replace = BREAKS[name]
    owner = resolve_name(where)
    return owner, attribute, replace(getattr(owner, attribute))


def apply(name):
    setattr(*replacement(name))


def variables_that_break(name):
    replacement(name)
    here = Path(__file__).parent
    return {"PYTHONPATH": os.pathsep.join(map(str, [here / "broken", here.parents[1]])), VARIABLE: name}
