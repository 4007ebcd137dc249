import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from wcwidth import width

from cronlock.cli.columns import lay_out
from tests.site import job

HEADERS = ["JOB", "WHEN", "", "NOTE"]
CELLS = st.text("abc  é東", max_size=90)


@given(st.lists(st.tuples(CELLS, CELLS, CELLS, CELLS), min_size=1, max_size=4), st.integers(20, 160))
def test_a_table_fits_and_loses_no_text(rows, room):
    header, *laid_out = lay_out(HEADERS, rows, room)
    assert max(map(width, "\n".join([header, *laid_out]).split("\n"))) <= room
    for row, text in zip(rows, laid_out, strict=True):
        assert sorted(re.sub(r"When:|Note:|\s", "", text)) == sorted("".join(row).replace(" ", ""))


@pytest.mark.parametrize(
    ("room", "expected"),
    [
        (None, "東京  daily  soon  one two three four five six seven"),
        (46, "東京  daily  soon  one two three four five six\n                   seven"),
        (40, "東京  daily  soon\n    Note: one two three four five six\n    seven"),
    ],
)
def test_long_text_is_wrapped_in_its_column_or_else_goes_below_the_row(room, expected):
    row = ["東京", "daily", "soon", "one two three four five six seven"]
    assert lay_out(HEADERS, [row], room)[1] == expected


def test_list_fits_a_terminal_and_stays_whole_in_a_pipe(site):
    description = " ".join(["word"] * 40)
    site.write(job(description=description))
    site.variables["COLUMNS"] = 60
    screen = site.on_terminal("list")
    assert (max(map(width, screen.splitlines())) <= 60, screen.count("word")) == (True, 40)
    assert description in site.cronlock("list").out
