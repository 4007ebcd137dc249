"""A fleet as its operator meets it: plain `cronlock run` on a moved clock, a webhook, and the views.

A time is a number of minutes after a Monday's noon.
"""

from datetime import UTC, datetime, timedelta

from cronlock.records.run import Run
from tests.servers import wait_until

DAY = 24 * 60
HOURLY = {"every": "hour"}
ALL = {"catch_up": {"within": "7d", "slots": "all"}}
_NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)


def at(minutes):
    return f"{_NOON + timedelta(minutes=minutes):%Y-%m-%dT%H:%M:%SZ}"


def minutes_of(instant):
    return (datetime.fromisoformat(instant) - _NOON) // timedelta(minutes=1)


def soon(condition, seconds=15):
    """Whether it comes true well before the clock has run on to the next tick."""
    try:
        return wait_until(condition, "it", seconds)
    except TimeoutError:
        return False


class Cron:
    def __init__(self, site, clock):
        self.site, self._clock, self._minute = site, clock, None
        site.variables.update(clock.env)
        self.move_to(0)

    def move_to(self, minute):
        """Within one minute the clock runs on, so that no command comes before an earlier one."""
        if minute != self._minute:
            self._minute = minute
            self._clock.set(at(minute))

    def tick(self, minute, server="a", *arguments):
        self.move_to(minute)
        result = self.site.cronlock("run", "--json", *arguments, server=server)
        assert result.status != 2, result.err
        return result

    def start_tick(self, minute, server="a", *arguments):
        self.move_to(minute)
        return self.site.start("run", "--json", *arguments, server=server)

    def tick_for_alerts(self, minute, server="a"):
        """That minute's tick and the next three, by which any alert has come."""
        for number in range(minute, minute + 4):
            self.tick(number, server)

    def ran(self, job="job"):
        """The slots for which its command began, in that order."""
        return [minutes_of(run.slot) for run in self.site.runs() if run.job == job]

    def view(self, *arguments):
        """From a machine that has never ticked, so that all it knows is in the backend."""
        result = self.site.cronlock(*arguments, "--json", server="laptop")
        assert result.status == 0, result.err
        return result.json

    def history(self, job="job", *flags):
        """The newest outcome of each slot."""
        runs = reversed(self.view("history", job, *flags))
        return {minutes_of(run["slot"]): run["outcome"] for run in runs}

    def verdict(self, slot, job="job"):
        return self.view("why", job, "--at", at(slot))["verdict"]

    def metrics(self, job="job"):
        [figures] = self.view("metrics", job)
        return figures

    def owed(self, job="job"):
        return [minutes_of(each["slot"]) for each in self.view("status", job)["owed"]]

    def assert_accounts(self, job="job", *, succeeded=(), owed=(), missed=()):
        """These are all of the job's slots, each success began once, and every view says so."""
        assert sorted(self.ran(job)) == sorted(succeeded)
        outcomes = dict.fromkeys(succeeded, "succeeded") | dict.fromkeys(missed, "missed")
        assert {slot: was for slot, was in self.history(job).items() if was != "waiting"} == outcomes
        assert self.owed(job) == list(owed)
        figures = self.metrics(job)
        assert (figures["waiting_slots"], figures["missed_slots"]) == (len(owed), len(missed))
        for verdict, slots in {"ran": succeeded, "waiting": owed, "missed": missed}.items():
            for slot in slots[-1:]:
                assert self.verdict(slot, job) == verdict

    def assert_failing(self, is_failing, job="job"):
        [entry] = self.view("status", job)["jobs"]
        last_failed = entry["last"]["outcome"] in ("failed", "timed_out", "died")
        in_status = entry["state"] == "failing" if "state" in entry else last_failed
        assert (in_status, bool(self.metrics(job)["last_run_failed"])) == (is_failing, is_failing)


def told(chat):
    return [(message["event"], message["job"]) for message in chat.messages]


def leave_claim_of_noon(site):
    """On Redis. It is all that server b has written in the first moment of a plain job's run."""
    slot = int(_NOON.timestamp())
    claim = Run("job", slot, server="b", started_at=slot).as_holder()
    key = f"cronlock:1:{site.settings['namespace']}:claim:job:20260302T120000Z"
    site.server.call("SET", key, claim.encoded())
