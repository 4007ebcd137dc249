"""The one list, as each of its readers shows it."""

from collections import Counter

from prometheus_client.parser import text_string_to_metric_families

from tests.servers import wait_until


def listed(cron):
    """The troubles of `status --json`. The text and the metric must say the same."""
    troubles = cron.view("status")["troubles"]
    text = cron.site.cronlock("status", server="laptop").out
    assert text.startswith("NEEDS ATTENTION") == bool(troubles)
    families = text_string_to_metric_families(cron.site.cronlock("metrics", server="laptop").out)
    [samples] = [family.samples for family in families if family.name == "cronlock_troubles"]
    counted = {sample.labels["event"]: sample.value for sample in samples if sample.value}
    assert counted == Counter(trouble["event"] for trouble in troubles)
    return troubles


def events(cron):
    return [(trouble["event"], trouble["job"]) for trouble in listed(cron)]


def assert_told_as_listed(cron, message):
    """Returns the list's entry for that alert."""
    [trouble] = [each for each in listed(cron) if each["event"] == message["event"]]
    assert (trouble["job"], trouble["server"]) == (message["job"], message["server"])
    assert message["reason"] in trouble["reason"]
    assert f"since {trouble['since']}" in message["text"] or message["slot"]
    assert message["text"].endswith(f"Next: {trouble['repair']}")
    return trouble


def start_and_hang(cron, minute, server="a", job="job"):
    """Returns the tick, once the slot record knows of its run."""
    runner = cron.start_tick(minute, server)
    wait_until(lambda: '"runs"' in (cron.site.stored("slots", job) or ""), "the run to be on record")
    return runner
