import re

import pytest

from cronlock.calendar import cron as reader
from cronlock.errors import Invalid
from tests.calendar.support import cron, instant, upcoming

YEAR = instant("2026-01-01T00:00Z"), instant("2027-01-01T00:00Z")


@pytest.mark.parametrize(
    ("spelling", "plain"),
    [
        ("@hourly", "0 * * * *"),
        ("@daily", "0 0 * * *"),
        ("@MIDNIGHT", "0 0 * * *"),
        ("@weekly", "0 0 * * 0"),
        ("@monthly", "0 0 1 * *"),
        ("@yearly", "0 0 1 1 *"),
        ("@annually", "0 0 1 1 *"),
        ("  00\t09  ? * Monday-FRIDAY ", "0 9 * * 1,2,3,4,5"),
        ("0 0 * Sept,january tues,thurs", "0 0 * 1,9 2,4"),
        ("5-5 4-4/2 3-3 feb-2 *", "5 4 3 2 *"),
        ("0 0 * * 7-7", "0 0 * * 0"),
        ("0 0 * * 0-7", "0 0 * * *"),
        ("0 0 * * 1-1#2", "0 0 * * 1#2"),
        ("0 0 * * fri-mon", "0 0 * * 0,1,5,6"),
        ("0 22-2 * * *", "0 0,1,2,22,23 * * *"),
        ("5/20 0 * * *", "5,25,45 0 * * *"),
        ("0 0 * * L5", "0 0 * * 5L"),
        ("0 0 1-31 * mon", "0 0 * * *"),
    ],
)
def test_other_spellings_mean_the_same_as_the_plain_one(spelling, plain):
    assert list(cron(spelling).slots(*YEAR)) == list(cron(plain).slots(*YEAR)) != []


def test_a_list_may_mix_a_weekday_with_the_second_and_the_last_of_others():
    days = [slot[8:10] for slot in upcoming(cron("0 0 * * 1#2,3,5L"), "2026-01-01T00:00Z", 6)]
    assert days == ["07", "12", "14", "21", "28", "30"]


def test_a_day_that_never_comes_is_fine_when_the_weekday_can_match_instead():
    assert upcoming(cron("0 0 30 2 mon"), "2026-01-01T00:00Z", 1) == ["2026-02-02 00:00"]


def test_the_rarest_day_is_found_across_a_century_without_a_leap_year():
    assert upcoming(cron("0 0 * 2 mon#5"), "2073-01-01T00:00Z", 2) == ["2112-02-29 00:00", "2140-02-29 00:00"]


def test_looking_ahead_goes_on_until_the_calendar_ends():
    years = [int(slot[:4]) for slot in upcoming(cron("@yearly"), "9800-06-01T00:00Z", 1000)]
    assert len(years) >= 100
    assert years == list(range(9801, 9801 + len(years)))


def test_a_time_that_the_clocks_always_skip_has_no_next_slot():
    assert cron("*/30 2 * 3 0L", "Europe/Berlin").next_after(YEAR[0]) is None


@pytest.mark.parametrize(
    ("midnight", "next_midnight", "minutes"),
    [
        ("2026-03-29T00:00+01", "2026-03-30T00:00+02", 1380),
        ("2026-10-25T00:00+02", "2026-10-26T00:00+01", 1500),
    ],
)
def test_when_the_clocks_change_a_starred_job_follows_them_and_a_fixed_one_runs_once(
    midnight, next_midnight, minutes
):
    day = instant(midnight), instant(next_midnight)
    assert len(list(cron("* * * * *", "Europe/Berlin").slots(*day))) == minutes
    assert len(list(cron("30 2 * * *", "Europe/Berlin").slots(*day))) == 1


def test_several_times_in_the_gap_and_the_one_at_its_end_make_one_slot():
    slots = upcoming(cron("0,30 2,3 * * *", "Europe/Berlin"), "2026-03-29T00:00Z", 3)
    assert slots == ["2026-03-29 03:00", "2026-03-29 03:30", "2026-03-30 02:00"]


@pytest.mark.parametrize(
    ("expression", "said"),
    [
        ("0 0 1-5W * *", "'1-5w': a W follows a single day"),
        ("0 0 32W * *", "'32w': a W follows a single day"),
        ("0 0 30W 2 *", "can never be due"),
        ("0 0 * * 1W", "'1w' is not a valid day of the week"),
        ("R * * * *", "would not agree on a random minute. Use 'jitter'"),
        ("0 H(1-5) * * *", "would not agree on a random hour"),
        ("0 */5 * * * *", "every: N seconds"),
        ("0 0 12 * * ? 2030", "Drop the seconds at the start, and the year at the end. Sunday is 0 here"),
        ("0 13 ? * 1,2 *", "Drop the year at the end. For a single time, write 'once'. Sunday is 0 here"),
        ("0 13 1 * * 2030", "Drop the year"),
        ("0 0 13 ? * 2", "'every: N seconds' instead. Sunday is 0 here"),
        ("CRON_TZ=Asia/Tokyo 0 3 * * *", "write 'timezone: Asia/Tokyo'"),
        ("cron(0 13 ? * 2 *)", "only the five fields"),
        ("0 0 30 2 *", "can never be due"),
        ("0 0 31 4,6,9,11 *", "can never be due"),
        ("0 0 */31 * mon#2", "can never be due"),
        ("0 24 * * *", "'24' is not a valid hour. Use 0-23"),
        ("0 0 0 * *", "'0' is not a valid day of the month"),
        ("0 0 * 13 *", "'13' is not a valid month"),
        ("0 0 * * 8", "'8' is not a valid day of the week"),
        ("0 0 * * 1#6", "'1#6' is not a valid day of the week"),
        ("0 0 * * frday", "'frday' is not a valid day of the week"),
        ("1, * * * *", "'' is not a valid minute"),
        ("@reboot", "an event, not a time"),
        ("@every 5m", "or the key 'every'"),
        pytest.param("1," * 600 + "1 * * * *", "longer than 1000 characters", id="long"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(expression, said):
    with pytest.raises(Invalid, match=re.escape(said)):
        cron(expression)


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("0 17 * * FRI", "at 17:00 on Friday"),
        ("0 0 * * L5", "at 00:00 on the last Friday of the month"),
        ("@daily", "at 00:00 every day"),
        ("0 3 15W * *", "at 03:00 on the weekday nearest the 15th of every month"),
        ("0 3 LW 1,7 *", "at 03:00 on the last weekday of January and July"),
        ("0 0 * * fri-mon", "0 0 * * fri-mon"),
    ],
)
def test_an_expression_is_said_in_words_or_else_repeated(expression, words):
    assert cron(expression).in_words() == words


@pytest.mark.parametrize(
    ("expression", "said"),
    [
        ("*/7 * * * *", "every: 7 minutes"),
        ("*/90 * * * *", "every: 90 minutes"),
        ("0 */5 * * *", "every: 5 hours"),
        ("0 0 */2 * *", "every: 2 days"),
        ("0 0 1 */5 *", "every: 5 months"),
        ("0 13 ? * 1,2,3,6", "is Mon,Tue,Wed,Sat here, and Sun,Mon,Tue,Fri there"),
        ("0 13 ? * 6#3", "is Sat#3 here, and Fri#3 there"),
        ("* 3 * * *", "every minute of those hours"),
        ("0 0 1-7 * mon", "either day field"),
        ("0 0 15,30 * *", "no 30th"),
        ("0 0 29 2 *", "no 29th"),
        ("0 0 31W * *", "no 31st"),
    ],
)
def test_what_is_legal_but_likely_wrong_gives_a_warning(expression, said):
    [warning] = cron(expression).warnings()
    assert said in warning


@pytest.mark.parametrize(
    "expression",
    ["* * * * *", "*/15 */6 */1 */3 *", "* 9-17 * * mon-fri", "0 0 31 1,12 *", "0 0 28-31 * *", "0 0 L * *"],
)
def test_ordinary_expressions_give_no_warning(expression):
    assert cron("0 13 ? * mon#2").warnings() == cron("0 13 * * 1").warnings() == []
    assert cron(expression).warnings() == []


def test_plain_numbers_are_read_without_croniter_and_as_croniter_reads_them():
    for field in [reader._MINUTES, reader._HOURS, reader._DATES, reader._MONTHS, reader._WEEKDAYS]:
        terms = [form.format(n) for n in range(1, 62) for form in ["{}", "{:02}", "*/{}", "2-{}"]]
        plain = {term: numbers for term in terms if (numbers := reader._plain_numbers(field, term))}
        assert {"5", "05", "*/5", "2-5"} <= plain.keys()
        for term in plain.keys() - {"2-2"}:
            assert set(plain[term]) == reader._ask_croniter(field, term), term
