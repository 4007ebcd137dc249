import pytest

from cronlock.calendar.words import clock_face, parse_duration, parse_time_of_day, parse_window
from cronlock.calendar.zones import find_zone
from cronlock.errors import Invalid


def test_durations_are_read_as_people_write_them():
    spellings = {"90s": 90, "10m": 600, "1h30m": 5400, "2d": 172800, "10 Minutes": 600, "1 hr 5 min": 3900}
    assert {text: parse_duration(text) for text in spellings} == spellings


@pytest.mark.parametrize("text", ["", "10", "-5m", "5 months", "1h30", "1,5h", "infs", "1e3s", "4000d"])
def test_a_duration_is_never_guessed(text):
    with pytest.raises(Invalid):
        parse_duration(text)


@pytest.mark.parametrize(
    ("expected", "spellings"),
    [
        ("17:00", ["17:00", "17", "5pm", "5 PM", "5:00 p.m.", "5:00\u202fPM", "17:00:00", "1700", "17h"]),
        ("09:05", ["9:05", "09:05", "9.05", "9h05", "9:05am"]),
        ("00:00", ["0:00", "12am", "midnight"]),
        ("12:00", ["12:00", "12pm", "Noon"]),
    ],
)
def test_times_of_day_are_read_as_people_write_them(expected, spellings):
    assert {clock_face(parse_time_of_day(text)) for text in spellings} == {expected}


@pytest.mark.parametrize("text", ["24:00", "17:60", "13pm", "0am", "9.5", "17:00:30", "17:00 UTC", "five"])
def test_a_time_of_day_is_never_guessed(text):
    with pytest.raises(Invalid, match="is not a time of day"):
        parse_time_of_day(text)


@pytest.mark.parametrize("text", ["22:00-06:00", "10pm to 6am", "22:00 \N{EN DASH} 6:00"])
def test_a_window_crosses_midnight_and_holds_both_its_ends(text):
    window = parse_window(text)
    assert all(window.holds(*time) for time in [(22, 0), (23, 30), (0, 0), (5, 59), (6, 0)])
    assert not any(window.holds(*time) for time in [(21, 59), (6, 1), (12, 0)])


def test_a_window_may_end_at_24():
    assert str(parse_window("18:00-24:00")) == "18:00-23:59"


@pytest.mark.parametrize(("text", "said"), [("9-5pm", "Add am or pm"), ("22:00", "two times of day")])
def test_a_window_is_never_guessed(text, said):
    with pytest.raises(Invalid, match=said):
        parse_window(text)


def test_a_zone_is_found_in_any_letter_case():
    assert find_zone("america/new york").local(0).hour == 19


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("Berlin", "Did you mean 'Europe/Berlin'"),
        ("Europe/Berln", "Did you mean 'Europe/Berlin'"),
        ("+02:00", "Use an IANA name"),
        ("Europe", "not a known time zone"),
        ("zone.tab", "not a known time zone"),
        ("../UTC", "not a known time zone"),
        ("__init__/UTC", "not a known time zone"),
    ],
)
def test_an_unknown_zone_is_refused(name, said):
    with pytest.raises(Invalid, match=said):
        find_zone(name)
