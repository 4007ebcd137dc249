"""Which of history's lines for a missed slot the views show."""

import pytest

from cronlock.records.run import Run
from cronlock.reports.explain import with_new_history
from tests.slots.scene import ALL, Scene, at


@pytest.mark.parametrize(
    ("trigger", "outcomes"), [("catch_up", ["succeeded"]), ("retry", ["missed", "succeeded"])]
)
def test_a_slot_that_won_the_race_against_the_end_of_its_window_was_not_missed(trigger, outcomes):
    history = [
        Run("job", at("10:00"), "missed", job_id="job"),
        Run("job", at("10:00"), "succeeded", trigger, job_id="job", pid=1, attempts=1),
    ]
    shown = with_new_history(history, Scene(**ALL).ran("10:00").snapshot("10:05"))
    assert [run.outcome for run in shown] == outcomes
