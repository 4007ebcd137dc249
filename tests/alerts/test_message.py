"""The words of an alert."""

from cronlock.alerts.message import about_one
from cronlock.backend.keys import encode
from cronlock.records.incidents import AlertRecord, News


def stored_and_read(news):
    record = AlertRecord(None)
    record.post(news, ["receiver"])
    return AlertRecord(encode(record.stored())).outbox[0].news


def test_an_alert_has_the_description_and_the_command_that_it_was_given():
    news = News("late", "is late", reason="it still runs.", output="\x1b[1mrow 7\x1b[K\n")
    news = news._replace(description="Bills\neveryone.", next_command="cronlock retry bill")
    fields = about_one("default", "bill", stored_and_read(news)).public()
    assert fields["description"] == "Bills\neveryone."
    assert fields["text"] == (
        "bill is late: it still runs. row 7. About the job: Bills everyone. Next: cronlock retry bill"
    )


def test_the_items_of_a_job_are_one_message_with_the_key_of_the_job():
    message = about_one("default", "bill", stored_and_read(News(jobs=["bill/a", "bill/b", "bill/c"])))
    assert message.summary == "bill: 3 failed: a, b and c"
    assert message.public()["jobs"] == ["bill/a", "bill/b", "bill/c"]
    assert message.key == about_one("default", "bill", News("recovered")).key


def test_thousands_of_items_are_counted_but_not_all_stored():
    news = stored_and_read(stored_and_read(News("missed", jobs=[f"bill/{n}" for n in range(5000)])))
    assert len(encode(news.stored())) < 5000
    assert (
        about_one("default", "bill", news).summary == "bill: 5,000 did not run: 0, 1, 2, 3, 4 and 4,995 more"
    )


def test_a_later_release_can_resolve_the_key_of_this_one():
    assert about_one("shop", "send invoices", News()).key == "cronlock-shop-job-send-invoices-569afc34dee2"
