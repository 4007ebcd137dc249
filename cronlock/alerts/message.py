"""What an alert says."""

import re
from collections.abc import Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from cronlock.records.incidents import News
from cronlock.text import command_line, count, iso, listed, printable, spelled_for_shell, without_sequences

_LONGEST_PART = 300
_NAMES_SHOWN = 5
_LONGEST_BRIEF = 200
PARTLY_RECOVERED = "partly recovered"
# What several jobs have done. For the other events, their own names say it.
_PLURAL_VERBS = {
    "missed": "did not run",
    "blocked": "are blocked",
    "late": "are late",
    "slow": "are slow",
    "stuck": "are stuck",
    "paused": "are still paused",
    "hook_failed": "had trouble with a hook or a log",
    "schedule_error": "will never run",
    "server_gone": "have stopped ticking",
    "recovered": "have recovered",
    PARTLY_RECOVERED: "have partly recovered",
}
# What begins a mention, an entity or a link's address in a chat.
_MARKUP = r"@|&(?=[#\w]+;)|\](?=[(\[:])"


class Message(NamedTuple):
    """One alert, in the words that every kind of receiver picks from."""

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
        """All of it in one line: the summary, the job's description, and the command to run next."""
        return _with_next_command(self._summary_and_description(), self.news.next_command)

    @property
    def line_for_chat(self) -> str:
        """The line without markup. Its command still works, because a shell reads '' as nothing."""
        command = re.sub(_MARKUP, "\\g<0>''", self.news.next_command or "")
        command = spelled_for_shell(command, "[<>]")
        return _with_next_command(without_markup(self._summary_and_description()), command)

    def public(self) -> dict[str, Any]:
        """The JSON that a webhook or a command gets."""
        news = self.news
        fields: dict[str, Any] = {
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
        }
        if self.jobs:
            fields["jobs"] = list(self.jobs)
        if news.is_partial:
            fields["partial"] = True
        return fields

    def _summary_and_description(self) -> str:
        description = " ".join((self.news.description or "").split())[:_LONGEST_PART]
        words = _sentences(self.summary, printable(_earlier_alerts(self.news)))
        if not description:
            return words
        return _sentences(words, f"About the job: {printable(description)}")


def topic_of(news: News) -> str:
    """Only news of one topic can be gathered into one message."""
    return PARTLY_RECOVERED if news.is_partial else news.event


def in_brief(news: News) -> str:
    """What another alert of the same job says of this one, to sum it up."""
    items = [name.partition("/")[2] for name in news.jobs or ()]
    words = news.what + _where_and_when(news)
    if items:
        words = f"{_first_names(items, news.more_jobs or 0)} {words}"
    return words[:_LONGEST_BRIEF]


def about_one(namespace: str, job: str | None, news: News, is_reminder: bool = False) -> Message:
    """The message about one job or, without one, about the schedule or the backend."""
    items = [name.removeprefix(f"{job}/") for name in news.jobs or ()]
    title = _title(job, news, len(items))
    summary = title + _where_and_when(news)
    if details := _details(news, items):
        summary += f": {details}"
    return Message(
        namespace=namespace,
        job=job,
        news=news._replace(reason=news.reason or news.what, next_command=_next_command(job, news)),
        title=_with_prefixes(title, namespace, is_reminder),
        summary=_with_prefixes(summary, namespace, is_reminder),
        jobs=news.jobs or (),
        key=incident_key(namespace, job, news),
    )


def about_many(namespace: str, news_by_job: dict[str, News], is_reminder: bool) -> Message:
    """The message about several jobs that have the same event."""
    names = list(news_by_job)
    all_news = list(news_by_job.values())
    event = all_news[0].event
    topic = topic_of(all_news[0])
    server = _shared({news.server for news in all_news})
    cause = _shared({news.reason for news in all_news})

    noun = "server" if event == "server_gone" else "job"
    title = f"{count(len(names), noun)} {_PLURAL_VERBS.get(topic, topic)}"
    where = f" on {server}" if server else ""
    summary = f"{title}{where}: {_first_names(names)}"
    summed_up = sum(len(news.earlier or ()) + (news.more_earlier or 0) for news in all_news)
    news = News(
        event, server=server, reason=summary, is_partial=all_news[0].is_partial, more_earlier=summed_up
    )
    if event != "recovered":
        news = news._replace(next_command="cronlock status")
        if cause:
            summary += f" ({without_sequences(cause)})"
    return Message(
        namespace=namespace,
        job=None,
        news=news,
        title=_with_prefixes(title, namespace, is_reminder),
        summary=_with_prefixes(summary, namespace, is_reminder),
        jobs=names,
    )


def incident_key(namespace: str, job: str | None, news: News) -> str:
    """The incident's name at a pager."""
    if news.event == "backend_error":
        return backend_key(namespace, news)
    if job:
        return _key(namespace, "job", job)
    return _key(namespace, "schedule")


def backend_key(namespace: str, news: News) -> str:
    """The same for an incident about the backend. Each server that cannot use it has its own."""
    return _key(namespace, "backend", news.server or "")


def without_markup(words: str) -> str:
    """The words for a chat, which must find no mention, link or entity in them.

    Mattermost cannot be told to take a text as it is, and Apprise undoes Slack's escapes around links. So
    the signs are swapped for look-alikes, or followed by a space of no width.
    """
    without_brackets = words.replace("<", "\u2039").replace(">", "\u203a")
    return re.sub(_MARKUP, "\\g<0>\u200b", without_brackets)


def _key(*parts: str) -> str:
    """Short and plain enough for any pager. A later release must resolve what this one opened: keep it."""
    readable = "-".join(re.findall("[A-Za-z0-9]+", " ".join(parts)))[:60]
    return f"cronlock-{readable}-{sha256(ascii(parts).encode()).hexdigest()[:12]}"


def _title(job: str | None, news: News, items_named: int) -> str:
    if not items_named:
        return f"{job} {news.what}" if job else news.what
    affected = items_named + (news.more_jobs or 0)
    what = _PLURAL_VERBS.get(news.event, news.event) if affected > 1 else news.what
    succeeded = f"{news.succeeded:,} succeeded, " if news.succeeded else ""
    return f"{job}: {succeeded}{affected:,} {what}"


def _where_and_when(news: News) -> str:
    words = f" on {news.server}" if news.server else ""
    facts = []
    if news.slot:
        facts.append(f"slot {iso(news.slot)}")
    if news.request:
        facts.append(news.request)
    if news.since:
        facts.append(f"since {iso(news.since)}")
    return f"{words} ({', '.join(facts)})" if facts else words


def _earlier_alerts(news: News) -> str:
    """The sentence about the alerts that this one sums up. Empty if there are none."""
    lines = list(news.earlier or ())
    if news.more_earlier:
        lines.append(f"{count(news.more_earlier, 'more alert')}, for which see `cronlock history --failed`")
    return f"Not sent before: {'; '.join(lines)}" if lines else ""


def _details(news: News, items: list[str]) -> str:
    """The items that it is about, the reason, and the last line of output."""
    cause = _sentences(without_sequences(news.reason or ""), _last_line(news.output))
    cause = cause[:_LONGEST_PART].rstrip(".")
    if not items:
        return cause
    return _sentences(_first_names(items, news.more_jobs or 0), cause)


def _shared(values: set[str | None]) -> str | None:
    """The value that all have. None if they differ."""
    return next(iter(values)) if len(values) == 1 else None


def _with_prefixes(words: str, namespace: str, is_reminder: bool) -> str:
    if is_reminder:
        words = f"Reminder: {words}"
    if namespace != "default":
        words = f"[{namespace}] {words}"
    return printable(words)


def _with_next_command(words: str, command: str | None) -> str:
    return _sentences(words, f"Next: {printable(command)}") if command else words


def _sentences(first: str | None, second: str | None) -> str:
    """Joins two sentences, of which either may be missing."""
    if not first or not second:
        return first or second or ""
    if first.endswith((".", "?", "!")):
        return f"{first} {second}"
    return f"{first}. {second}"


def _first_names(names: Sequence[str], unnamed: int = 0) -> str:
    """Such as "a, b, c, d, e and 7 more"."""
    shown = list(names[:_NAMES_SHOWN])
    more = unnamed + len(names) - len(shown)
    if more:
        shown.append(f"{more:,} more")
    return listed(shown)


def _last_line(output: str | None) -> str | None:
    lines = without_sequences(output or "").strip().splitlines()
    return lines[-1].strip().replace("\t", " ") if lines else None


def _next_command(job: str | None, news: News) -> str | None:
    """The command that repairs it, or else the one that says more."""
    if news.next_command or news.event in ("recovered", "test"):
        return news.next_command
    if news.event == "backend_error":
        return "cronlock test-lock"
    if not job or not news.slot:
        return "cronlock check"
    return command_line("why", job, "--at", iso(news.slot))
