"""What an alert says."""

import re
from collections.abc import Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from cronlock.records.incidents import News
from cronlock.text import command_line, count, iso, listed, printable, spelled_for_shell, without_sequences

_LONGEST_PART = 300
_NAMES_SHOWN = 5
_OF_MANY = {
    "missed": "did not run",
    "blocked": "are blocked",
    "late": "are late",
    "slow": "are slow",
    "recovered": "have recovered",
}
# What begins a mention, an entity or a link's address in a chat.
_MARKUP = r"@|&(?=[#\w]+;)|\](?=[(\[:])"


class Message(NamedTuple):
    namespace: str
    job: str | None
    news: News
    # What happened, in a few words: "invoices failed with exit status 3 after 2m10s".
    title: str
    # The same with its server, slot and cause.
    summary: str
    # The jobs or the items, if it is about several.
    jobs: Sequence[str] = ()
    # The incident's name at a pager. A message about many jobs has none.
    key: str = ""

    @property
    def line(self) -> str:
        return self._with_next(self._described(), self.news.next_command)

    @property
    def line_for_chat(self) -> str:
        """Its command still works: a shell reads '' as nothing, within quotes and without."""
        command = spelled_for_shell(re.sub(_MARKUP, "\\g<0>''", self.news.next_command or ""), "[<>]")
        return self._with_next(without_markup(self._described()), command)

    def public(self) -> dict[str, Any]:
        news = self.news
        return {
            "event": news.event,
            "namespace": self.namespace,
            "job": self.job,
            "slot": iso(news.slot) if news.slot else None,
            "server": news.server,
            "reason": news.reason,
            "exit_code": news.exit_code,
            "output": news.output,
            "text": self.line_for_chat,
            "description": news.description,
        } | ({"jobs": list(self.jobs)} if self.jobs else {})

    def _described(self) -> str:
        description = " ".join((self.news.description or "").split())[:_LONGEST_PART]
        return _sentences(self.summary, description and f"About the job: {printable(description)}")

    @staticmethod
    def _with_next(words: str, command: str | None) -> str:
        return _sentences(words, command and f"Next: {printable(command)}")


def about_one(namespace: str, job: str | None, news: News, is_reminder: bool = False) -> Message:
    items, more = [name.removeprefix(f"{job}/") for name in news.jobs or ()], news.more_jobs or 0
    title = f"{job} {news.what}" if job else news.what
    if items:
        number = len(items) + more
        what = _OF_MANY.get(news.event, news.event) if number > 1 else news.what
        title = f"{job}: {f'{news.succeeded:,} succeeded, ' if news.succeeded else ''}{number:,} {what}"
    summary = title + (f" on {news.server}" if news.server else "")
    summary += f" (slot {iso(news.slot)})" if news.slot else ""
    cause = _sentences(without_sequences(news.reason or ""), _last_line(news.output))[:_LONGEST_PART]
    if details := _sentences(_some_of(items, more) if items else None, cause.rstrip(".")):
        summary += f": {details}"
    key = _key(namespace, "job", job) if job else _key(namespace, "schedule")
    return Message(
        namespace,
        job,
        news._replace(reason=news.reason or news.what, next_command=_next_command(job, news)),
        _marked(title, namespace, is_reminder),
        _marked(summary, namespace, is_reminder),
        news.jobs or (),
        backend_key(namespace, news) if news.event == "backend_error" else key,
    )


def about_many(namespace: str, news_by_job: dict[str, News], is_reminder: bool) -> Message:
    """All have the same event."""
    names, first = list(news_by_job), next(iter(news_by_job.values()))
    servers = {news.server for news in news_by_job.values()}
    causes = {news.reason for news in news_by_job.values()}
    server = None if len(servers) > 1 else first.server
    title = f"{count(len(names), 'job')} {_OF_MANY.get(first.event, first.event)}"
    summary = reason = f"{title}{f' on {server}' if server else ''}: {_some_of(names)}"
    news = News(first.event, server=server, reason=reason)
    if news.event != "recovered":
        summary += f" ({without_sequences(first.reason)})" if first.reason and len(causes) == 1 else ""
        news = news._replace(next_command="cronlock status")
    title, summary = (_marked(words, namespace, is_reminder) for words in (title, summary))
    return Message(namespace, None, news, title, summary, names)


def backend_key(namespace: str, news: News) -> str:
    """Each server that cannot use the backend has an incident of its own."""
    return _key(namespace, "backend", news.server or "")


def without_markup(words: str) -> str:
    """For a chat, which must find no mention, link or entity in it.

    Mattermost cannot be told to take a text as it is, and Apprise undoes Slack's escapes around links. So
    the signs are swapped for look-alikes, or followed by a space of no width.
    """
    return re.sub(_MARKUP, "\\g<0>\u200b", words.replace("<", "\u2039").replace(">", "\u203a"))


def _key(*parts: str) -> str:
    """Short and plain enough for any pager. A later release must resolve what this one opened: keep it."""
    readable = "-".join(re.findall("[A-Za-z0-9]+", " ".join(parts)))[:60]
    return f"cronlock-{readable}-{sha256(ascii(parts).encode()).hexdigest()[:12]}"


def _marked(words: str, namespace: str, is_reminder: bool) -> str:
    words = f"Reminder: {words}" if is_reminder else words
    return printable(words if namespace == "default" else f"[{namespace}] {words}")


def _sentences(first: str | None, second: str | None) -> str:
    if first and second:
        return f"{first}{'' if first.endswith(('.', '?', '!')) else '.'} {second}"
    return first or second or ""


def _some_of(names: Sequence[str], unnamed: int = 0) -> str:
    more = unnamed + len(names[_NAMES_SHOWN:])
    return listed([*names[:_NAMES_SHOWN], *([f"{more:,} more"] if more else [])])


def _last_line(output: str | None) -> str | None:
    lines = without_sequences(output or "").strip().splitlines()
    return " ".join(lines[-1].strip().split("\t")) if lines else None


def _next_command(job: str | None, news: News) -> str | None:
    if news.next_command or news.event in ("recovered", "test"):
        return news.next_command
    if news.event == "backend_error":
        return "cronlock test-lock"
    if not job or not news.slot:
        return "cronlock check"
    if news.event == "slow":
        return "cronlock status"
    return command_line("why", job, "--at", iso(news.slot))
