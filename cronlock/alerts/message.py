"""What an alert says."""

import re
import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

from cronlock.records.incidents import News
from cronlock.text import count, iso, listed, printable

_LONGEST_CAUSE = 300
_NAMES_SHOWN = 5
_OF_MANY = {"missed": "did not run", "slow": "are slow", "recovered": "have recovered"}
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class Message(NamedTuple):
    namespace: str
    job: str | None
    news: News
    line: str
    # Only in a message about many jobs.
    jobs: Sequence[str] = ()

    def public(self) -> dict[str, Any]:
        event, _, slot, server, reason, exit_code, output = self.news
        return {
            "event": event,
            "namespace": self.namespace,
            "job": self.job,
            "slot": iso(slot) if slot else None,
            "server": server,
            "reason": reason,
            "exit_code": exit_code,
            "output": output,
            "text": without_markup(self.line),
        } | ({"jobs": list(self.jobs)} if self.jobs else {})


def about_one(namespace: str, job: str | None, news: News, is_reminder: bool = False) -> Message:
    line = f"{'Reminder: ' if is_reminder else ''}{f'{job} ' if job else ''}{news.what}"
    line += f" on {news.server}" if news.server else ""
    line += f" (slot {iso(news.slot)})" if news.slot else ""
    cause = ". ".join(filter(None, [news.reason, _last_line(news.output)]))
    line += f": {cause[:_LONGEST_CAUSE].rstrip('.')}" if cause else ""
    if command := _next_command(job, news):
        line += f"{'' if line.endswith(('?', '!')) else '.'} Next: cronlock {command}"
    return Message(namespace, job, news._replace(reason=news.reason or news.what), _line(namespace, line))


def about_many(namespace: str, news_by_job: dict[str, News], is_reminder: bool) -> Message:
    """All have the same event."""
    names, first = list(news_by_job), next(iter(news_by_job.values()))
    servers = {news.server for news in news_by_job.values()}
    causes = {news.reason for news in news_by_job.values()}
    news = News(first.event, server=None if len(servers) > 1 else first.server)
    line = f"{count(len(names), 'job')} {_OF_MANY.get(news.event, news.event)}"
    line += f" on {news.server}" if news.server else ""
    more = [f"{len(names) - _NAMES_SHOWN:,} more"] if names[_NAMES_SHOWN:] else []
    reason = f"{line}: {listed([*names[:_NAMES_SHOWN], *more])}"
    line = f"{'Reminder: ' if is_reminder else ''}{reason}"
    if news.event != "recovered":
        line += f" ({first.reason})" if first.reason and len(causes) == 1 else ""
        line += ". Next: cronlock status"
    return Message(namespace, None, news._replace(reason=reason), _line(namespace, line), names)


def without_markup(line: str) -> str:
    """For a chat, which must find no mention, link or entity in it.

    Mattermost cannot be told to take a text as it is, and Apprise undoes Slack's escapes around links. So
    the signs are swapped for look-alikes, or followed by a space of no width.
    """
    line = line.replace("<", "\u2039").replace(">", "\u203a")
    return re.sub(r"@|&(?=[#\w]+;)|\](?=[(\[:])", "\\g<0>\u200b", line)


def _line(namespace: str, text: str) -> str:
    return printable(text if namespace == "default" else f"[{namespace}] {text}")


def _last_line(output: str | None) -> str | None:
    lines = _COLOUR.sub("", output or "").strip().splitlines()
    return lines[-1].strip() if lines else None


def _next_command(job: str | None, news: News) -> str | None:
    if news.event in ("recovered", "test"):
        return None
    if news.event == "backend_error":
        return "test-lock"
    if not job or not news.slot:
        return "check"
    if news.event == "slow":
        return "status"
    return f"why {shlex.quote(job)} --at {iso(news.slot)}"
