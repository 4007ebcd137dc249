import re
from itertools import islice, pairwise

import pytest

from cronlock.errors import Invalid
from tests.calendar.support import cron, every, instant, upcoming

# every, at, days, the same in cron, the same in words
TABLE = [
    ("minute", "", "", "* * * * *", "every minute"),
    ("5 minutes", "", "weekdays", "*/5 * * * 1-5", "every 5 minutes on weekdays"),
    ("15m", "", "mon,thu", "*/15 * * * 1,4", "every 15 minutes on Monday and Thursday"),
    ("60 minutes", "", "", "0 * * * *", "every hour"),
    ("hour", ":15", "", "15 * * * *", "every hour at :15"),
    ("Hourly", "45,:05", "weekend", "5,45 * * * 0,6", "every hour at :05 and :45 on weekend days"),
    ("2 hours", ":15", "fri-sun", "15 */2 * * 5-7", "every 2 hours at :15 on Friday, Saturday and Sunday"),
    ("day", "", "", "0 0 * * *", "every day at 00:00"),
    ("daily", "2:30", "", "30 2 * * *", "every day at 02:30"),
    ("24 hours", "13:00,1:00", "", "0 1,13 * * *", "every day at 01:00 and 13:00"),
    ("weekday", "5pm", "", "0 17 * * 1-5", "every weekday at 17:00"),
    ("weekends", "noon", "", "0 12 * * 0,6", "every weekend day at 12:00"),
    ("Friday", "5 PM", "", "0 17 * * 5", "every Friday at 17:00"),
    ("mon, wed and fri", "", "", "0 0 * * 1,3,5", "every Monday, Wednesday and Friday at 00:00"),
    ("week", "", "", "0 0 * * 0", "every Sunday at 00:00"),
    ("week", "8:00", "mon,thursday", "0 8 * * 1,4", "every Monday and Thursday at 08:00"),
    ("month", "", "", "0 0 1 * *", "every month on the 1st at 00:00"),
    ("month", "9:00", "15", "0 9 15 * *", "every month on the 15th at 09:00"),
    ("month", "", "22nd,3,11", "0 0 3,11,22 * *", "every month on the 3rd, 11th and 22nd at 00:00"),
    ("month", "23:59", "last", "59 23 L * *", "every month on the last day at 23:59"),
    ("2 months", "", "", "0 0 1 */2 *", "every 2 months on the 1st at 00:00"),
    ("quarter", "", "", "0 0 1 1,4,7,10 *", "every quarter on the 1st at 00:00"),
    ("quarter", "", "15", "0 0 15 1,4,7,10 *", "every quarter on the 15th at 00:00"),
    ("quarter", "", "last", "0 0 L 3,6,9,12 *", "every quarter on the last day at 00:00"),
    ("year", "", "", "0 0 1 1 *", "every year on the 1st of January at 00:00"),
    ("year", "17:00", "june 1", "0 17 1 6 *", "every year on the 1st of June at 17:00"),
    ("annually", "", "2nd of Sept", "0 0 2 9 *", "every year on the 2nd of September at 00:00"),
    ("year", "", "feb last", "0 0 L 2 *", "every year on the last day of February at 00:00"),
    ("year", "", "last", "0 0 31 12 *", "every year on the last day of December at 00:00"),
]


@pytest.mark.parametrize(("period", "at", "days", "expression", "words"), TABLE)
def test_each_row_of_the_table_is_due_with_its_cron_expression(period, at, days, expression, words):
    ours, theirs = every(period, at, days, "Europe/Berlin"), cron(expression, "Europe/Berlin")
    for start in map(instant, ["2026-03-28T22:00Z", "2026-10-24T22:00Z"]):
        assert list(islice(ours.after(start), 30)) == list(islice(theirs.after(start), 30))
        assert list(ours.slots(start, start + 200_000)) == list(theirs.slots(start, start + 200_000))
    assert ours.in_words() == words
    assert ours.warnings() == []
    assert not ours.under_a_minute


def test_two_times_are_two_runs_a_day_and_not_four():
    slots = upcoming(every("day", "9:15,17:45"), "2026-01-01T00:00Z", 3)
    assert slots == ["2026-01-01 09:15", "2026-01-01 17:45", "2026-01-02 09:15"]


@pytest.mark.parametrize(
    ("period", "step"),
    [("7 seconds", 7), ("7 minutes", 420), ("5 hours", 18000), ("1.1h", 3960), ("3 days", 259200)],
)
@pytest.mark.parametrize("change", ["2026-03-29T01:00Z", "2026-10-25T01:00Z"])
def test_an_interval_that_divides_no_day_is_evenly_spaced_from_the_epoch(period, step, change):
    slots = list(islice(every(period, zone="Europe/Berlin").after(instant(change) - 10 * step), 20))
    assert slots[0] % step == 0
    assert {later - earlier for earlier, later in pairwise(slots)} == {step}


def test_an_interval_that_divides_the_day_starts_at_the_zones_midnight():
    slots = upcoming(every("1h30m", zone="Asia/Kathmandu"), "2026-01-01T22:00+05:45", 3)
    assert slots == ["2026-01-01 22:30", "2026-01-02 00:00", "2026-01-02 01:30"]


def test_minutes_past_an_evenly_spaced_hour_are_those_of_the_zones_clock():
    slots = upcoming(every("5 hours", ":15", zone="Asia/Kolkata"), "2026-01-01T00:00Z", 2)
    assert slots == ["2026-01-01 10:15", "2026-01-01 15:15"]


def test_days_hold_an_evenly_spaced_job_back_by_the_zones_calendar():
    slots = upcoming(every("5 hours", days="mon", zone="Asia/Tokyo"), "2026-01-01T00:00Z", 5)
    assert slots == [f"2026-01-05 {hour:02}:00" for hour in (2, 7, 12, 17, 22)]


def test_several_days_with_a_time_keep_that_time_across_a_clock_change():
    slots = upcoming(every("3 days", "9:00", zone="Europe/Berlin"), "2026-03-25T12:00Z", 3)
    assert slots == ["2026-03-26 09:00", "2026-03-29 09:00", "2026-04-01 09:00"]


def test_a_fortnight_keeps_its_step_across_the_new_year():
    slots = upcoming(every("2 weeks", days="mon"), "2026-12-08T00:00Z", 3)
    assert slots == ["2026-12-14 00:00", "2026-12-28 00:00", "2027-01-11 00:00"]


@pytest.mark.parametrize(("period", "seconds"), [("10 seconds", [0, 10, 20, 30, 40, 50]), ("90s", [0])])
def test_a_tick_holds_each_slot_of_a_job_that_counts_seconds(period, seconds):
    tick, timing = instant("2026-01-01T00:00Z"), every(period)
    assert [slot - tick for slot in timing.slots(tick, tick + 60)] == seconds
    assert timing.under_a_minute


@pytest.mark.parametrize(
    ("period", "days", "said"),
    [
        ("month", "31", "no 31st"),
        ("month", "1,29", "no 29th"),
        ("quarter", "31", "no 31st"),
        ("year", "feb 29", "days: february last"),
        ("quarter", "30", None),
        ("6 months", "31", None),
    ],
)
def test_a_day_that_one_of_the_months_lacks_gives_a_warning(period, days, said):
    assert [said in warning for warning in every(period, days=days).warnings()] == ([True] if said else [])


@pytest.mark.parametrize(
    ("period", "at", "days", "said"),
    [
        ("5 minutes", "17:00", "", "Use 'every: hour' or 'every: day' with 'at', or 'between'"),
        ("hour", "17:00", "", "like :15, not '17:00'. For a time of day, write 'every: day'"),
        ("hour", ":60", "", "like :15, not ':60'"),
        ("day", ":15", "", "':15' is not a time of day. Write it like 17:00"),
        ("day", "", "mon", "Write 'every: week' or 'every: month' with 'days'"),
        ("friday", "", "mon", "Write 'every: week' with 'days'"),
        ("week", "", "15", "'15' is not a day of the week. Use names like mon"),
        ("week", "", "tusday", "Did you mean 'tuesday'?"),
        ("month", "", "mon", "for days of the week, write 'every: week'"),
        ("month", "", "32", "'32' is not a day of the month"),
        ("year", "", "6/1", "Write it like june 1"),
        ("year", "", "april 31", "April has no day 31"),
        ("4 years", "", "feb 29", "can never be due"),
        ("firday", "", "", "Did you mean 'friday'?"),
        ("other day", "", "", "not a known period"),
        ("5", "", "", "Give a number with its unit"),
        ("0 minutes", "", "", "at least one"),
        ("1.5s", "", "", "a whole number of seconds"),
        ("121 months", "", "", "more than ten years"),
    ],
)
def test_a_combination_that_means_nothing_is_refused_with_one_that_does(period, at, days, said):
    with pytest.raises(Invalid, match=re.escape(said)):
        every(period, at, days)
