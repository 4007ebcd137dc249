"""The manual's spelling of each of Laravel's frequency methods, against the expression that it makes."""

import re
from datetime import datetime
from itertools import islice
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim

from cronlock.schedule.load import load
from tests.calendar.support import instant

SECONDS = {"Two": 2, "Five": 5, "Ten": 10, "Fifteen": 15, "Twenty": 20, "Thirty": 30}
MINUTES = {"Two": 2, "Three": 3, "Four": 4, "Five": 5, "Ten": 10, "Fifteen": 15}
HOURS = {"Two": 2, "Three": 3, "Four": 4}
DAYS = ["mondays", "tuesdays", "wednesdays", "thursdays", "fridays", "saturdays"]
# cronsim takes the seconds as a first, sixth field.
EXPRESSIONS = {
    "cron('5 4 * * 1')": "5 4 * * 1",
    "everySecond()": "* * * * * *",
    **{f"every{word}Seconds()": f"*/{step} * * * * *" for word, step in SECONDS.items()},
    "everyMinute()": "* * * * *",
    **{f"every{word}Minutes()": f"*/{step} * * * *" for word, step in MINUTES.items()},
    "everyThirtyMinutes()": "0,30 * * * *",
    "hourly()": "0 * * * *",
    "hourlyAt(17)": "17 * * * *",
    "everyOddHour()": "0 1-23/2 * * *",
    **{f"every{word}Hours()": f"0 */{step} * * *" for word, step in HOURS.items()},
    "everySixHours(30)": "30 */6 * * *",
    "daily()": "0 0 * * *",
    "dailyAt('2:30')": "30 2 * * *",
    "twiceDaily(1, 13)": "0 1,13 * * *",
    "twiceDailyAt(1, 13, 15)": "15 1,13 * * *",
    "weekly()": "0 0 * * 0",
    "weeklyOn(1, '8:00')": "0 8 * * 1",
    "monthly()": "0 0 1 * *",
    "monthlyOn(4, '15:00')": "0 15 4 * *",
    "twiceMonthly(1, 16, '13:00')": "0 13 1,16 * *",
    "daysOfMonth([1, 10, 20])": "0 0 1,10,20 * *",
    "lastDayOfMonth('15:00')": "0 15 L * *",
    "quarterly()": "0 0 1 1-12/3 *",
    "quarterlyOn(4, '14:00')": "0 14 4 1-12/3 *",
    "yearly()": "0 0 1 1 *",
    "yearlyOn(6, 1, '17:00')": "0 17 1 6 *",
    "weekdays()->hourly()": "0 * * * 1-5",
    "weekends()->daily()": "0 0 * * 6,0",
    "days([0, 3])->hourly()": "0 * * * 0,3",
    "sundays()->at('2:00')": "0 2 * * 0",
    **{f"{name}()->daily()": f"0 0 * * {number}" for number, name in enumerate(DAYS, 1)},
}
CHANGES = [("Europe/Berlin", "2026-03-29T01:00Z"), ("Europe/Berlin", "2026-10-25T01:00Z")]
CHANGES += [("America/New_York", "2026-11-01T06:00Z")]


def spellings():
    page = (Path(__file__).parents[2] / "docs/reference/laravel.md").read_text()
    rows = page.split("## Frequencies")[1].split("##")[0].splitlines()
    return {spans[0]: spans[1:] for row in rows if (spans := re.findall("`(.+?)`", row))}


def test_the_manual_lists_these_methods_and_no_other():
    assert spellings().keys() == EXPRESSIONS.keys()


@pytest.mark.parametrize("method", EXPRESSIONS)
def test_a_method_is_due_with_its_expression_across_a_clock_change(tmp_path, method):
    path = tmp_path / "schedule.yaml"
    for zone, change in CHANGES:
        path.write_text(
            "\n  ".join([f"timezone: {zone}\njobs:\n- name: a", "command: x", *spellings()[method]])
        )
        [job] = load(str(path)).jobs
        start = job.timing.latest(instant(change) - 3600 * (not job.timing.under_a_minute), 5)[0]
        expected = CronSim(EXPRESSIONS[method], datetime.fromtimestamp(start, ZoneInfo(zone)))
        slots = list(islice(job.timing.after(start), 150))
        assert slots == [moment.timestamp() for moment in islice(expected, 150)]
        assert slots[0] < instant(change) < slots[-1]
